//go:build chaos

package faults_test

import (
	"testing"
	"time"
)

func TestChaosDeliveryThroughCutsAndKills(t *testing.T) {
	deliveryTrial{messages: 1_000_000, cuts: 100, kills: 3}.run(t)
}

func TestChaosProducerThroughKillsOfItsProcess(t *testing.T) { crashTrial(t, 1_000_000, 20) }

func TestChaosPipeThroughKills(t *testing.T) { pipeTrial(t, 1_000_000, 20) }

func TestChaosProjectionThroughKills(t *testing.T) { projectionTrial(t, 20) }

func TestChaosSplitMessageThroughCuts(t *testing.T) { splitTrial(t, 100<<20, 10) }

func TestChaosStalledHandler(t *testing.T) {
	const bytes = 2_000_000_000
	stallTrial(t, map[string]backlog{
		"small":            {small: bytes / smallBytes},
		"large":            {large: bytes / largeBytes},
		"small then large": {small: 200_000, large: bytes / largeBytes},
	}, 30*time.Second)
}

func TestChaosManySendersThroughRestartsWithCloseRacingCuts(t *testing.T) { sendersTrial(t, 3, 100) }

func TestChaosCutAtEveryStageOfTheHandshake(t *testing.T) { handshakeTrial(t, 1) }

func TestChaosSingleActivePairThroughCuts(t *testing.T) { pairTrial(t, 100) }

func TestChaosPausesOfClientsAndTheNode(t *testing.T) { pauseTrial(t, 3, 120) }
