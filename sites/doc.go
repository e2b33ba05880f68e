// Package sites decides where each operator runs and cuts the result into fragments. It does no I/O.
//
// The search is System R's dynamic programme with interesting sites. For each subtree it keeps the best
// plan at every site, because a dearer plan in the right place can save a later transfer. A plan's cost is
// its work, which adds up, plus its wait, the latency along its longest chain of transfers.
//
// A tree of inner, left, semi, anti and mark joins is one block, whose order is searched together with
// the sites. Each DuckDB reorders inside its own fragment, so the order matters only where it is cut.
//
// Wherever part of a block is sent, reducers may shrink it first, each only if it pays:
//   - the keys of a relation that it is joined with later, sent the other way, as short hashes if they are long;
//   - the first step of the aggregate above the block, or a DISTINCT if repeats do not matter;
//   - a sort, since ordered keys travel as the gaps between them.
//
// Sending keys and joining the rest of their rows afterwards is also how wide columns avoid the link.
package sites
