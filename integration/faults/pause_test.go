package faults_test

import (
	"testing"

	"github.com/runnel/runnel/integration/pauses"
)

func TestPausesOfClientsAndTheNode(t *testing.T) { pauseTrial(t, 1, 0) }

func TestAPausedClientWakesAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	pauses.WakeStaleClients(t, broker)
}

func pauseTrial(t *testing.T, rounds, randomSteps int) {
	trial := pauses.Start(t, broker)
	for range rounds {
		trial.PauseHolders()
		trial.PauseNode(broker.Nodes[0], pauses.Short)
		trial.PauseNode(broker.Nodes[0], pauses.Long)
	}
	if randomSteps > 0 {
		trial.PauseAtRandom(randomSteps)
	}
	trial.Finish()
}
