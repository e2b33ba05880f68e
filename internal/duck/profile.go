package duck

import (
	"errors"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// Profile returns the metrics of the connection's last statement.
func (c *Conn) Profile() (duckdb.ProfilingInfo, error) {
	root := mapping.GetProfilingInfo(c.raw)
	if root.Ptr == nil {
		return duckdb.ProfilingInfo{}, errors.New("hybridduck: the connection has no profile; set enable_profiling first")
	}
	return profileOf(root), nil
}

func profileOf(node mapping.ProfilingInfo) duckdb.ProfilingInfo {
	text := func(v mapping.Value) string {
		defer mapping.DestroyValue(&v)
		return mapping.GetVarchar(v)
	}
	metrics := mapping.ProfilingInfoGetMetrics(node)
	defer mapping.DestroyValue(&metrics)
	info := duckdb.ProfilingInfo{Metrics: map[string]string{}}
	for i := mapping.IdxT(0); i < mapping.GetMapSize(metrics); i++ {
		info.Metrics[text(mapping.GetMapKey(metrics, i))] = text(mapping.GetMapValue(metrics, i))
	}
	for i := mapping.IdxT(0); i < mapping.ProfilingInfoGetChildCount(node); i++ {
		info.Children = append(info.Children, profileOf(mapping.ProfilingInfoGetChild(node, i)))
	}
	return info
}
