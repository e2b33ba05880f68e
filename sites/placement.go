package sites

import (
	"fmt"
	"slices"
)

// Placement names a rule for deciding where each operator runs.
type Placement uint8

const (
	// Cost searches join orders, sites and reducers for the least estimated time.
	Cost Placement = iota
	// Greedy orders joins without regard to sites, and moves the smaller side of each to the larger.
	Greedy
	// Local fetches filtered, pruned scans and does the rest on the client.
	Local
	// Remote uploads filtered, pruned scans and does the rest on a site.
	Remote
)

var placementNames = []string{"cost", "greedy", "local", "remote"}

// ParsePlacement is the inverse of Placement.String.
func ParsePlacement(name string) (Placement, error) {
	i := slices.Index(placementNames, name)
	if i < 0 {
		return 0, fmt.Errorf("%q is not one of cost, greedy, local and remote", name)
	}
	return Placement(i), nil
}

func (p Placement) String() string {
	if int(p) >= len(placementNames) {
		return fmt.Sprintf("Placement(%d)", p)
	}
	return placementNames[p]
}
