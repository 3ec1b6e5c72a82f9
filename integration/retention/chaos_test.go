//go:build chaos

package retention_test

import "testing"

func TestChaosModel(t *testing.T) { modelTrial(t, 101, 200) }
