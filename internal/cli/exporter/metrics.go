package exporter

import "github.com/prometheus/client_golang/prometheus"

// metric is a gauge's name, help and labels.
type metric struct {
	name, help string
	labels     []string
}

// For a plain stream, the partition is the stream itself.
var (
	byPartition = []string{"stream", "partition"}
	byReader    = []string{"stream", "partition", "reader"}
)

var (
	scrapeSuccess  = metric{"runnel_scrape_success", "Whether this scrape got a source's values. If not, they are left out.", []string{"source", "stream", "reader"}}
	scrapeDuration = metric{"runnel_scrape_duration_seconds", "How long this scrape took.", nil}

	firstOffset = metric{"runnel_stream_first_offset", "Offset of the oldest message.", byPartition}
	endOffset   = metric{"runnel_stream_end_offset", "Offset after the newest message.", byPartition}
	publishRate = metric{"runnel_stream_publish_rate", "Offsets appended per second, since an earlier scrape.", byPartition}

	readerLag     = metric{"runnel_reader_lag_offsets", "Retained offsets after the reader's checkpoint, or all if it has none.", byReader}
	readerAge     = metric{"runnel_reader_lag_seconds", "Age of the oldest message after the reader's checkpoint, or 0 if there is none.", byReader}
	overtaken     = metric{"runnel_reader_overtaken", "Whether retention has removed offsets after the reader's checkpoint.", byReader}
	readerOffset  = metric{"runnel_reader_checkpoint_offset", "Offset at which the reader would resume.", byReader}
	hasCheckpoint = metric{"runnel_reader_has_checkpoint", "Whether the reader has a checkpoint.", byReader}

	segments      = metric{"runnel_stream_segments", "Segment files of the stream.", byPartition}
	consumers     = metric{"runnel_stream_consumers", "Subscriptions to the stream, over all protocols.", byPartition}
	estimatedSize = metric{"runnel_stream_estimated_size_bytes", "Closed segments times the segment size. The broker reports no size.", byPartition}
	segmentLimit  = metric{"runnel_stream_max_segment_bytes", "Size at which a segment is closed.", byPartition}
	sizeLimit     = metric{"runnel_stream_max_bytes", "Size past which old segments are removed.", byPartition}
	ageLimit      = metric{"runnel_stream_max_age_seconds", "Age past which old segments are removed.", byPartition}
)

// sink takes the samples of one scrape.
type sink chan<- prometheus.Metric

func (s sink) put(m metric, value float64, labels ...string) {
	desc := prometheus.NewDesc(m.name, m.help, m.labels, nil)
	sample, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(desc, err)
	}
	s <- sample
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
