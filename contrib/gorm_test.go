package contrib_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/hybridduck/hybridduck/contrib/gormduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
)

type Customer struct {
	gorm.Model
	Email  string `gorm:"unique"`
	Name   string `gorm:"default:it's me"`
	Age    uint8  `gorm:"check:age < 150"`
	Active bool
	Photo  []byte
	Seen   *time.Time
}

type Shop struct {
	ID    int
	Name  string
	Items []Item
}

type Item struct {
	ID     int
	ShopID int
	Price  float64
	Tags   []Tag `gorm:"many2many:item_tags"`
}

type Tag struct {
	ID   int
	Name string
}

func openGorm(t *testing.T, pool *sql.DB, models ...any) *gorm.DB {
	t.Helper()
	db, err := gorm.Open(gormduck.New(pool), &gorm.Config{TranslateError: true, Logger: logger.Discard})
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, db.AutoMigrate(models...))
	}
	return db
}

func requireChanged(t *testing.T, rows int64, result *gorm.DB) {
	t.Helper()
	require.NoError(t, result.Error)
	require.Equal(t, rows, result.RowsAffected)
}

func TestGormCreateReadUpdateDelete(t *testing.T) {
	eachEngine(t, func(t *testing.T, pool *sql.DB) {
		db := openGorm(t, pool, &Customer{})
		seen := time.Date(2026, 3, 1, 12, 0, 0, 0, time.FixedZone("", 3600))
		ada := Customer{Email: "ada@example.com", Name: "Ada", Age: 36, Active: true, Photo: []byte{0, 255}, Seen: &seen}
		requireChanged(t, 1, db.Create(&ada))
		more := []Customer{{Email: "b@example.com"}, {Email: "c@example.com", Name: "Cy"}}
		requireChanged(t, 2, db.Create(&more))
		require.Equal(t, []uint{1, 2, 3}, []uint{ada.ID, more[0].ID, more[1].ID})

		var got Customer
		require.NoError(t, db.First(&got, ada.ID).Error)
		require.True(t, seen.Equal(*got.Seen))
		require.Equal(t, ada.Photo, got.Photo)
		require.ErrorIs(t, db.First(&Customer{}, 9).Error, gorm.ErrRecordNotFound)
		var names []string
		require.NoError(t, db.Model(&Customer{}).Where("id IN ?", []int{1, 2, 3}).Order("id").Offset(1).Limit(5).Pluck("name", &names).Error)
		require.Equal(t, []string{"it's me", "Cy"}, names)

		got.Age++
		requireChanged(t, 1, db.Save(&got))
		requireChanged(t, 2, db.Model(&Customer{}).Where("NOT active").Update("age", gorm.Expr("age + ?", 5)))
		byEmail := clause.OnConflict{Columns: []clause.Column{{Name: "email"}}, DoUpdates: clause.AssignmentColumns([]string{"name"})}
		upserts := []Customer{{Email: "b@example.com", Name: "Bo"}, {Email: "d@example.com", Name: "Di"}}
		requireChanged(t, 2, db.Clauses(byEmail).Create(&upserts))
		require.Equal(t, more[0].ID, upserts[0].ID)
		requireChanged(t, 0, db.Clauses(clause.OnConflict{Columns: byEmail.Columns, DoNothing: true}).Create(&Customer{Email: "d@example.com"}))
		require.Equal(t, []string{"Ada 37", "Bo 5", "Cy 5", "Di 0"}, rowsOf(t, pool, "SELECT name, age FROM cloud.customers ORDER BY id"))

		require.ErrorIs(t, db.Create(&Customer{Email: ada.Email}).Error, gorm.ErrDuplicatedKey)
		require.ErrorIs(t, db.Create(&Customer{Age: 200}).Error, gorm.ErrCheckConstraintViolated)

		requireChanged(t, 1, db.Delete(&ada))
		requireChanged(t, 1, db.Unscoped().Delete(&more[1]))
		requireChanged(t, 2, db.Find(&more))
		requireChanged(t, 3, db.Unscoped().Find(&more))
	})
}

func TestGormTransactionsAndAssociations(t *testing.T) {
	eachEngine(t, func(t *testing.T, pool *sql.DB) {
		db := openGorm(t, pool, &Shop{}, &Item{}, &Tag{})
		shop := Shop{Name: "corner", Items: []Item{{Price: 1.5, Tags: []Tag{{Name: "new"}}}, {Price: 4, Tags: []Tag{}}}}
		requireChanged(t, 1, db.Create(&shop))
		shop.Name = "market"
		require.ErrorIs(t, db.Save(&shop).Error, gorm.ErrForeignKeyViolated, "DuckDB cannot update a key of a row that another refers to")
		requireChanged(t, 1, db.Omit(clause.Associations).Save(&shop))
		var got Shop
		require.NoError(t, db.Preload("Items.Tags").First(&got).Error)
		require.Equal(t, shop, got)
		require.ErrorIs(t, db.Create(&Item{ShopID: 9}).Error, gorm.ErrForeignKeyViolated)

		undo := errors.New("undo")
		require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
			requireChanged(t, 1, tx.Create(&Shop{}))
			require.ErrorIs(t, tx.Transaction(func(*gorm.DB) error { return nil }), gorm.ErrUnsupportedDriver)
			return undo
		}), undo)
		requireChanged(t, 1, db.Find(&[]Shop{}))

		require.NoError(t, db.Exec("CREATE TABLE memory.wanted AS SELECT 4 AS price").Error)
		var items []Item
		requireChanged(t, 1, db.Joins("JOIN memory.wanted USING (price)").Find(&items))
		require.Equal(t, shop.Items[1].ID, items[0].ID)
	})
}

func TestGormGivesEachRowItsOwnKey(t *testing.T) {
	type Word struct {
		ID   int
		Text string `gorm:"unique"`
		Uses int    `gorm:"check:uses >= 0"`
	}
	eachEngine(t, func(t *testing.T, pool *sql.DB) {
		db := openGorm(t, pool, &Word{})
		numbered := func(from, to, step int) (words []*Word) {
			for i := from; i < to; i += step {
				words = append(words, &Word{Text: fmt.Sprint(i)})
			}
			return words
		}
		requireStored := func(words []*Word) {
			t.Helper()
			var want []string
			for _, w := range words {
				want = append(want, fmt.Sprint(w.ID, " ", w.Text, " ", w.Uses))
			}
			require.Subset(t, rowsOf(t, pool, "FROM words"), want)
		}
		even := numbered(0, 5000, 2)
		requireChanged(t, 2500, db.Create(even))
		requireStored(even)

		byText := clause.OnConflict{Columns: []clause.Column{{Name: "text"}}, UpdateAll: true}
		for i, db := range []*gorm.DB{db, db.Session(&gorm.Session{SkipDefaultTransaction: true})} {
			mixed := numbered(10*i, 10*i+8, 1)
			requireChanged(t, 8, db.Clauses(byText).Create(mixed))
			requireStored(mixed)
			require.ErrorIs(t, db.Clauses(byText).Create([]Word{{Text: "kept?"}, {Uses: -1}}).Error, gorm.ErrCheckConstraintViolated)
			require.Empty(t, rowsOf(t, pool, "FROM words WHERE text = 'kept?'"))
		}

		keyed := append([]*Word{{ID: 9000, Text: "new"}}, even[:500]...)
		keyed[7].Uses = 3
		requireChanged(t, 501, db.Save(keyed))
		requireStored(keyed)
	})
}

type noteBefore struct {
	ID    int
	Stars int16 `gorm:"not null"`
}

type noteAfter struct {
	ID    int
	Stars int64
	Text  string `gorm:"index"`
}

func (noteBefore) TableName() string { return "cloud.notes" }
func (noteAfter) TableName() string  { return "cloud.notes" }

func TestGormMigratesAQualifiedTable(t *testing.T) {
	pair := oracle.New(t, "")
	for _, pool := range []*sql.DB{pair.PlainDB, pair.HybridDB} {
		requireChanged(t, 1, openGorm(t, pool, &noteBefore{}).Create(&noteBefore{Stars: 3}))
		db := openGorm(t, pool, &noteAfter{})
		requireChanged(t, 1, db.Create(&noteAfter{Stars: 1 << 40, Text: "big"}))
		require.Equal(t, []string{"1 3", "2 1099511627776 big"}, rowsOf(t, pool, "FROM cloud.notes ORDER BY id"))
		require.Equal(t, []string{"id BIGINT NO", "stars BIGINT YES", "text VARCHAR YES"},
			rowsOf(t, pool, `SELECT column_name, column_type, "null" FROM (DESCRIBE cloud.notes)`))

		m := db.Migrator()
		require.False(t, m.HasTable("notes"), "the default database is the local one")
		require.True(t, m.HasColumn(&noteAfter{}, "Text"))
		require.True(t, m.HasIndex(&noteAfter{}, "Text"))
		require.NoError(t, m.DropIndex(&noteAfter{}, "Text"))
		require.False(t, m.HasIndex(&noteAfter{}, "Text"))
		require.NoError(t, m.DropTable(&noteAfter{}))
		require.Empty(t, rowsOf(t, pool, "SELECT table_name FROM duckdb_tables() UNION SELECT sequence_name FROM duckdb_sequences()"))
	}
}

func TestGormDialectorPrintsNoToken(t *testing.T) {
	url := sitetest.Start(t).URL()
	require.NotContains(t, fmt.Sprintf("%+v %#[1]v", gormduck.Open("?remote="+url)), url[10:30])
}
