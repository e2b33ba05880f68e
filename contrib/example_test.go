package contrib_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/jmoiron/sqlx"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/contrib/gooseduck"
	"github.com/hybridduck/hybridduck/contrib/gormduck"
	"github.com/hybridduck/hybridduck/contrib/otelduck"
	"github.com/hybridduck/hybridduck/remote/server"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// startSite stands in for `hybridduck serve cloud=:memory:`.
func startSite() *server.Server {
	site, err := server.Start(server.Config{Listen: "127.0.0.1:0", Databases: []server.Database{{Name: "cloud", Path: ":memory:"}}})
	check(err)
	return site
}

func Example_sqlx() {
	site := startSite()
	defer site.Close()
	db := sqlx.MustConnect("hybridduck", "?remote="+site.URL())
	defer db.Close()

	type City struct {
		ID   int
		Name string
	}
	db.MustExec(`CREATE TABLE cloud.cities (id INTEGER, name VARCHAR)`)
	_, err := db.NamedExec(`INSERT INTO cloud.cities (id, name) VALUES (:id, :name)`, []City{{1, "Lima"}, {2, "Oslo"}, {3, "Pune"}})
	check(err)
	query, args, err := sqlx.In(`FROM cloud.cities WHERE id IN (?) ORDER BY id`, []int{1, 3})
	check(err)
	var cities []City
	check(db.Select(&cities, query, args...))
	fmt.Println(cities)
	// Output: [{1 Lima} {3 Pune}]
}

func Example_goose() {
	site := startSite()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?database=cloud&remote="+site.URL())
	check(err)
	defer db.Close()

	migrations := fstest.MapFS{"001_cities.sql": {Data: []byte("-- +goose Up\nCREATE TABLE cities (id INTEGER, name VARCHAR);")}}
	provider, err := gooseduck.NewProvider(db, migrations)
	check(err)
	applied, err := provider.Up(context.Background())
	check(err)
	fmt.Println(applied[0].Source.Path)
	// Output: 001_cities.sql
}

func Example_gorm() {
	site := startSite()
	defer site.Close()
	db, err := gorm.Open(gormduck.Open("?database=cloud&remote=" + site.URL()))
	check(err)
	pool, err := db.DB()
	check(err)
	defer pool.Close()

	type City struct {
		ID   int
		Name string
	}
	check(db.AutoMigrate(&City{}))
	city := City{Name: "Christiania"}
	check(db.Create(&city).Error)
	check(db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&City{ID: city.ID, Name: "Oslo"}).Error)
	check(db.First(&city).Error)
	fmt.Println(city)
	// Output: {1 Oslo}
}

func Example_openTelemetry() {
	site := startSite()
	defer site.Close()
	recorder := tracetest.NewSpanRecorder()

	config, err := hybridduck.ParseDSN("?remote=" + site.URL())
	check(err)
	config.Tracer = otelduck.Tracer{Provider: sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder))}
	connector, err := hybridduck.NewConnector(config)
	check(err)
	db := sql.OpenDB(connector)
	defer db.Close()

	_, err = db.Exec(`CREATE TABLE cloud.cities (id INTEGER, name VARCHAR)`)
	check(err)
	for _, span := range recorder.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// hybridduck.fragment
	// hybridduck.statement
}
