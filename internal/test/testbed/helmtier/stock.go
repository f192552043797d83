package helmtier

import (
	_ "embed"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
	"github.com/k3s-budget/k3s-budget/internal/test/testbed/realstock"
)

const traefikFile = "traefik.yaml"

//go:embed traefik.yaml
var traefik []byte

// WithTraefik returns the stock with a traefik.yaml of the tests' own.
func WithTraefik(stock testbed.Stock) testbed.Stock { return with(stock, traefik) }

// UpgradeTraefik returns a stock from WithTraefik with the next chart and image.
func UpgradeTraefik(t testing.TB, stock testbed.Stock) testbed.Stock {
	t.Helper()
	return stock.Replace(t, traefikFile, "traefik-1.0.0", "traefik-2.0.0").Replace(t, traefikFile, `tag: "1.0"`, `tag: "2.0"`)
}

// RealStocks is testbed.RealStocks with each set's own traefik.yaml.
func RealStocks(t testing.TB) map[string]testbed.Stock {
	t.Helper()
	stocks := testbed.RealStocks(t)
	for name, stock := range stocks {
		content, err := os.ReadFile(filepath.Join(realstock.Sets(t)[name], traefikFile))
		must(t, "read k3s's traefik.yaml", err)
		stocks[name] = with(stock, content)
	}
	return stocks
}

func with(stock testbed.Stock, content []byte) testbed.Stock {
	files := map[string][]byte{}
	maps.Copy(files, stock.Files)
	files[traefikFile] = content
	stock.Files = files
	return stock
}
