package gormduck

import (
	"maps"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"
)

var (
	clauses = &callbacks.Config{
		CreateClauses: []string{"INSERT", "VALUES", "ON CONFLICT", "RETURNING"},
		UpdateClauses: []string{"UPDATE", "SET", "FROM", "WHERE", "RETURNING"},
		DeleteClauses: []string{"DELETE", "FROM", "WHERE", "RETURNING"},
	}
	createReturning = callbacks.Create(clauses)
	createSilently  = callbacks.Create(&callbacks.Config{})
)

// create keeps GORM from giving one row's key to another. GORM matches the rows of RETURNING to a slice by their
// order, which DuckDB does not keep under ON CONFLICT.
func create(db *gorm.DB) {
	stmt := db.Statement
	conflict, upsert := stmt.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	rows := stmt.ReflectValue
	batch := (rows.Kind() == reflect.Slice || rows.Kind() == reflect.Array) && rows.Len() > 1 &&
		!slices.ContainsFunc(elements(rows), func(row reflect.Value) bool { return row.Kind() != reflect.Struct })
	switch _, inTransaction := stmt.ConnPool.(gorm.TxCommitter); {
	case !upsert || !batch || stmt.Schema == nil || db.Error != nil || db.DryRun:
		createReturning(db)
	case !needsReturning(stmt, conflict):
		createSilently(db)
	case inTransaction:
		createEach(db)
	default:
		pool := stmt.ConnPool
		err := db.Session(&gorm.Session{NewDB: true}).Transaction(func(tx *gorm.DB) error {
			stmt.ConnPool = tx.Statement.ConnPool
			createEach(db)
			return db.Error
		})
		if stmt.ConnPool = pool; db.Error == nil {
			_ = db.AddError(err)
		}
	}
}

func elements(rows reflect.Value) []reflect.Value {
	all := make([]reflect.Value, rows.Len())
	for i := range all {
		all[i] = reflect.Indirect(rows.Index(i))
	}
	return all
}

// needsReturning is false if the database can tell the rows nothing new: each brings the key that it is matched by.
func needsReturning(stmt *gorm.Statement, conflict clause.OnConflict) bool {
	if _, asked := stmt.Clauses["RETURNING"]; asked {
		return true
	}
	selected, restricted := stmt.SelectAndOmitColumns(true, false)
	for _, field := range stmt.Schema.FieldsWithDefaultDBValue {
		sent, named := selected[field.DBName]
		matched := slices.ContainsFunc(conflict.Columns, func(c clause.Column) bool { return c.Name == field.DBName }) ||
			field.PrimaryKey && len(conflict.Columns) == 0 && (conflict.UpdateAll || conflict.DoNothing)
		unset := slices.ContainsFunc(elements(stmt.ReflectValue), func(row reflect.Value) bool {
			_, zero := field.ValueOf(stmt.Context, row)
			return zero
		})
		if !sent && (named || restricted) || !matched || unset {
			return true
		}
	}
	return false
}

// createEach gives each row a statement of its own.
func createEach(db *gorm.DB) {
	const trackTime = "gorm:update_track_time" // GORM forgets it after one statement.
	stmt := db.Statement
	rows, given := stmt.ReflectValue, stmt.Clauses
	_, tracked := stmt.Settings.Load(trackTime)
	var changed int64
	for _, row := range elements(rows) {
		stmt.ReflectValue, stmt.Clauses, stmt.Vars, db.RowsAffected = row, maps.Clone(given), nil, 0
		stmt.SQL.Reset()
		if tracked {
			stmt.Settings.Store(trackTime, true)
		}
		createReturning(db)
		if changed += db.RowsAffected; db.Error != nil {
			break
		}
	}
	if stmt.ReflectValue, db.RowsAffected = rows, changed; stmt.Result != nil {
		stmt.Result.RowsAffected = changed
	}
}
