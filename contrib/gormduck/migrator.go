package gormduck

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/migrator"
	"gorm.io/gorm/schema"
)

// A duckMigrator replaces the parts of GORM's migrator that assume MySQL.
type duckMigrator struct{ migrator.Migrator }

// tableName is the table's name with its qualifiers, which GORM keeps only in quoted form.
func tableName(stmt *gorm.Statement) string {
	if stmt.TableExpr == nil {
		return stmt.Table
	}
	return strings.NewReplacer(`""`, `"`, `"`, ``).Replace(stmt.TableExpr.SQL)
}

// about selects the rows of one of DuckDB's listings, such as duckdb_columns, that describe a table.
func (m duckMigrator) about(listing string, stmt *gorm.Statement) *gorm.DB {
	return m.DB.Session(&gorm.Session{NewDB: true}).Table(listing+"() AS listing").Where(`lower(?) IN (
		lower(database_name || '.' || schema_name || '.' || table_name),
		if(schema_name = 'main', lower(database_name || '.' || table_name), NULL),
		if(database_name = current_database(), lower(schema_name || '.' || table_name), NULL),
		if(database_name = current_database() AND schema_name = current_schema(), lower(table_name), NULL))`, tableName(stmt))
}

// exists reports whether the query that find builds has rows. GORM's interface has no room for an error, which is logged.
func (m duckMigrator) exists(value any, find func(*gorm.Statement) *gorm.DB) bool {
	var count int64
	err := m.RunWithValue(value, func(stmt *gorm.Statement) error { return find(stmt).Count(&count).Error })
	return err == nil && count > 0
}

func (m duckMigrator) CurrentDatabase() (name string) {
	m.DB.Raw("SELECT current_database()").Scan(&name)
	return name
}

func (m duckMigrator) GetTables() (names []string, err error) {
	return names, m.DB.Raw(`SELECT table_name FROM duckdb_tables()
		WHERE database_name = current_database() AND schema_name = current_schema() ORDER BY ALL`).Scan(&names).Error
}

func (m duckMigrator) HasTable(value any) bool {
	return m.exists(value, func(stmt *gorm.Statement) *gorm.DB { return m.about("duckdb_tables", stmt) })
}

func (m duckMigrator) HasColumn(value any, name string) bool {
	return m.exists(value, func(stmt *gorm.Statement) *gorm.DB {
		if stmt.Schema != nil && stmt.Schema.LookUpField(name) != nil {
			name = stmt.Schema.LookUpField(name).DBName
		}
		return m.about("duckdb_columns", stmt).Where("lower(column_name) = lower(?)", name)
	})
}

func indexName(stmt *gorm.Statement, name string) string {
	if stmt.Schema != nil && stmt.Schema.LookIndex(name) != nil {
		return stmt.Schema.LookIndex(name).Name
	}
	return name
}

func (m duckMigrator) HasIndex(value any, name string) bool {
	return m.exists(value, func(stmt *gorm.Statement) *gorm.DB {
		return m.about("duckdb_indexes", stmt).Where("lower(index_name) = lower(?)", indexName(stmt, name))
	})
}

func (m duckMigrator) DropIndex(value any, name string) error {
	return m.RunWithValue(value, func(stmt *gorm.Statement) error {
		table := tableName(stmt)
		return m.DB.Exec("DROP INDEX ?", clause.Table{Name: table[:strings.LastIndex(table, ".")+1] + indexName(stmt, name)}).Error
	})
}

// HasConstraint goes by a constraint's kind and columns, because DuckDB does not keep its name.
func (m duckMigrator) HasConstraint(value any, name string) bool {
	return m.exists(value, func(stmt *gorm.Statement) *gorm.DB {
		constraint, table := m.GuessConstraintInterfaceAndTable(stmt, name)
		if table != stmt.Table {
			stmt = &gorm.Statement{Table: table}
		}
		find := func(kind string, fields ...*schema.Field) *gorm.DB {
			query := m.about("duckdb_constraints", stmt).Where("constraint_type = ?", kind)
			for _, field := range fields {
				query = query.Where("list_contains(constraint_column_names, ?)", field.DBName)
			}
			return query
		}
		switch c := constraint.(type) {
		case *schema.Constraint:
			return find("FOREIGN KEY", c.ForeignKeys...)
		case *schema.CheckConstraint:
			return find("CHECK", c.Field)
		case *schema.UniqueConstraint:
			return find("UNIQUE", c.Field).Where("len(constraint_column_names) = 1")
		}
		return m.about("duckdb_constraints", stmt).Where("constraint_name = ?", name)
	})
}

// sequence names the sequence that numbers a field, if one does.
func sequence(table string, field *schema.Field) (name string, ok bool) {
	return quote(table + "_" + field.DBName + "_seq"), field.AutoIncrement && field.DefaultValue == "" && !field.IgnoreMigration
}

// eachSequence runs a statement, given with %s for the name, for each sequence of the models.
func (m duckMigrator) eachSequence(values []any, format string) error {
	for _, value := range values {
		err := m.RunWithValue(value, func(stmt *gorm.Statement) error {
			if stmt.Schema == nil {
				return nil
			}
			for _, field := range stmt.Schema.Fields {
				if name, ok := sequence(field.Schema.Table, field); ok {
					if err := m.DB.Exec(fmt.Sprintf(format, name)).Error; err != nil {
						return err
					}
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

const createSequence = "CREATE SEQUENCE IF NOT EXISTS %s"

func (m duckMigrator) CreateTable(values ...any) error {
	if err := m.eachSequence(values, createSequence); err != nil {
		return err
	}
	return m.Migrator.CreateTable(values...)
}

func (m duckMigrator) DropTable(values ...any) error {
	if err := m.Migrator.DropTable(values...); err != nil {
		return err
	}
	return m.eachSequence(values, "DROP SEQUENCE IF EXISTS %s")
}

func (m duckMigrator) AddColumn(value any, name string) error {
	if err := m.eachSequence([]any{value}, createSequence); err != nil {
		return err
	}
	return m.Migrator.AddColumn(value, name)
}

func (m duckMigrator) FullDataTypeOf(field *schema.Field) clause.Expr {
	full := m.Migrator.FullDataTypeOf(field)
	if name, ok := sequence(field.Schema.Table, field); ok {
		full.SQL += " DEFAULT nextval('" + strings.ReplaceAll(name, "'", "''") + "')"
	}
	return full
}

func (m duckMigrator) ColumnTypes(value any) (types []gorm.ColumnType, err error) {
	err = m.RunWithValue(value, func(stmt *gorm.Statement) error {
		var columns []struct {
			ColumnName             string
			ColumnDefault, Comment sql.NullString
			IsNullable             bool
		}
		if err := m.about("duckdb_columns", stmt).Select("column_name, column_default, comment, is_nullable").Order("column_index").Scan(&columns).Error; err != nil {
			return err
		}
		var key []string
		if err := m.about("duckdb_constraints", stmt).Where("constraint_type = 'PRIMARY KEY'").Select("unnest(constraint_column_names)").Scan(&key).Error; err != nil {
			return err
		}
		rows, err := m.DB.Raw("FROM ? LIMIT 0", m.CurrentTable(stmt)).Rows()
		if err != nil {
			return err
		}
		defer rows.Close()
		plain, err := rows.ColumnTypes()
		if err != nil {
			return err
		} else if len(plain) != len(columns) {
			return fmt.Errorf("gormduck: %s is not a table of the default schema; qualify its name", tableName(stmt))
		}
		for i, c := range columns {
			types = append(types, migrator.ColumnType{
				SQLColumnType:     plain[i],
				ColumnTypeValue:   sql.NullString{String: plain[i].DatabaseTypeName(), Valid: true},
				PrimaryKeyValue:   sql.NullBool{Bool: slices.Contains(key, c.ColumnName), Valid: true},
				NullableValue:     sql.NullBool{Bool: c.IsNullable, Valid: true},
				DefaultValueValue: c.ColumnDefault,
				CommentValue:      c.Comment,
			})
		}
		return nil
	})
	return types, err
}

// MigrateColumn changes a column's type and whether it takes NULL. It leaves keys and defaults alone.
func (m duckMigrator) MigrateColumn(value any, field *schema.Field, column gorm.ColumnType) error {
	if field.IgnoreMigration || field.PrimaryKey {
		return nil
	}
	// DuckDB knows which spellings are one type.
	same := m.exists(value, func(stmt *gorm.Statement) *gorm.DB {
		return m.about("duckdb_columns", stmt).Where("column_name = ? AND data_type = typeof(CAST(NULL AS ?))", column.Name(), gorm.Expr(m.DataTypeOf(field)))
	})
	if !same {
		if err := m.AlterColumn(value, field.DBName); err != nil {
			return err
		}
	}
	switch nullable, _ := column.Nullable(); {
	case nullable && field.NotNull:
		return m.alter(value, field.DBName, func(*schema.Field) string { return "SET NOT NULL" })
	case !nullable && !field.NotNull:
		return m.alter(value, field.DBName, func(*schema.Field) string { return "DROP NOT NULL" })
	}
	return nil
}

func (m duckMigrator) AlterColumn(value any, name string) error {
	return m.alter(value, name, func(field *schema.Field) string { return "TYPE " + m.DataTypeOf(field) })
}

func (m duckMigrator) alter(value any, name string, change func(*schema.Field) string) error {
	return m.RunWithValue(value, func(stmt *gorm.Statement) error {
		if stmt.Schema == nil || stmt.Schema.LookUpField(name) == nil {
			return fmt.Errorf("gormduck: the model has no field %s", name)
		}
		field := stmt.Schema.LookUpField(name)
		return m.DB.Exec("ALTER TABLE ? ALTER COLUMN ? ?", m.CurrentTable(stmt), clause.Column{Name: field.DBName}, gorm.Expr(change(field))).Error
	})
}
