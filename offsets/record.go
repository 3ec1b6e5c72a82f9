package offsets

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
)

const recordVersion = 1

// record is version 1 of the stored form. The order of its fields is part of
// the format, because stores compare records as bytes.
type record struct {
	Version     int       `json:"v"`
	Next        *uint64   `json:"next"`
	Fingerprint string    `json:"fingerprint,omitempty"`
	Passed      uint64    `json:"passed,omitempty"`
	Since       time.Time `json:"since,omitzero"`
	Index       int       `json:"index,omitempty"`
	Ahead       string    `json:"ahead,omitempty"`
	Crashes     Crashes   `json:"crashes,omitzero"`
	Note        string    `json:"store_note,omitempty"`
}

// MarshalJSON returns the record that stores keep, which every later release
// can read:
//
//	{"v":1,"next":42,"fingerprint":"00000000deadbeef","passed":50,"since":"2025-01-02T03:04:05Z","index":7}
//
// All fields after "next" are left out when zero, as "ahead", "crashes" and "store_note" are
// here. Equal checkpoints give equal bytes.
func (c Checkpoint) MarshalJSON() ([]byte, error) {
	stored := record{
		Version: recordVersion, Next: &c.Next, Passed: c.Passed, Since: c.Since.UTC(), Index: c.Index,
		Ahead: c.Ahead, Crashes: c.Crashes, Note: c.Note,
	}
	if c.Fingerprint != 0 {
		stored.Fingerprint = fmt.Sprintf("%016x", c.Fingerprint)
	}
	data, err := json.Marshal(stored)
	if err != nil {
		return nil, fmt.Errorf("encode checkpoint: %w", err)
	}
	return data, nil
}

// UnmarshalJSON reads a record, ignoring fields that it does not know. If the
// record is damaged or has another version, it fails with [ErrBadRecord] and
// leaves c as it was.
//
// Call it directly on stored bytes: json.Unmarshal refuses bad syntax with an
// error of its own.
func (c *Checkpoint) UnmarshalJSON(data []byte) error {
	checkpoint, err := parseRecord(data)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBadRecord, err)
	}
	*c = checkpoint
	return nil
}

func parseRecord(data []byte) (Checkpoint, error) {
	if err := checkRecordVersion(data); err != nil {
		return Checkpoint{}, err
	}
	var stored record
	if err := json.Unmarshal(data, &stored); err != nil {
		return Checkpoint{}, err
	}
	if stored.Next == nil {
		return Checkpoint{}, errors.New(`"next" is missing`)
	}
	if stored.Index < 0 {
		return Checkpoint{}, errors.New(`"index" is negative`)
	}
	checkpoint := Checkpoint{
		Next: *stored.Next, Passed: stored.Passed, Since: stored.Since.UTC(), Index: stored.Index,
		Ahead: stored.Ahead, Crashes: stored.Crashes, Note: stored.Note,
	}
	if stored.Fingerprint != "" {
		fingerprint, err := strconv.ParseUint(stored.Fingerprint, 16, 64)
		if err != nil {
			return Checkpoint{}, fmt.Errorf("fingerprint: %w", err)
		}
		checkpoint.Fingerprint = fingerprint
	}
	return checkpoint, nil
}

// checkRecordVersion reads the version alone, since a newer record may give the
// other fields other types.
func checkRecordVersion(data []byte) error {
	var header struct {
		Version int `json:"v"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return err
	}
	switch {
	case header.Version < 1:
		return errors.New("it has no version")
	case header.Version > recordVersion:
		return fmt.Errorf("version %d is from a newer release; upgrade Runnel", header.Version)
	}
	return nil
}
