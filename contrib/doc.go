// Package contrib is the root of a module that fits hybridduck to other libraries, so that the driver's own users
// depend on none of them: gooseduck for goose, gormduck for GORM and otelduck for OpenTelemetry.
//
// sqlx needs no adapter, as the example shows.
package contrib
