package conn

import (
	"errors"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// copyFrom loads a client's file into a site's table. The file goes through a temporary table of the target's
// types, since COPY parses each value by its column's type.
func (r *run) copyFrom(b sqltext.Bound, target object, wantRows bool) (result, error) {
	if target.table == nil {
		return result{}, missingTable(target)
	}
	way := b.Find(b.Rest(target.To), "from")
	columns := b.Text(b.Inside(target.To))
	if way == target.To {
		var names []string
		for _, c := range target.table.Columns {
			if !c.Generated {
				names = append(names, duck.QuoteName(c.Name))
			}
		}
		columns = strings.Join(names, ", ")
	}
	const scratch = "temp.main.hybridduck_copy"
	r.route(RoutePlanned, "")
	if err := errors.Join(r.pin(target.site), r.begin()); err != nil {
		return result{}, err
	}
	if err := r.exec(r.ctx, "CREATE TEMP TABLE "+scratch+" AS SELECT "+columns+" FROM "+target.table.Qualified()+" LIMIT 0"); err != nil {
		return result{}, err
	}
	r.afterEnd = "DROP TABLE " + scratch
	if load := b.Compose(sqltext.SQL("COPY "+scratch), b.Rest(way)); !r.dry {
		if _, err := r.local().Run(r.ctx, load.SQL, load.Args, nil); err != nil {
			return result{}, err
		}
	}
	rel, err := r.startLocal("FROM "+scratch, nil, true)
	if err != nil {
		return result{}, err
	}
	in := input{n: r.newInput()}
	if err := r.forward(rel, target.site, &in); err != nil {
		return result{}, err
	}
	return r.send(target.site, b.Compose(sqltext.SQL("INSERT INTO "+target.table.Qualified()+" ("+columns+") "+in.query())), wantRows)
}
