package compress

import (
	"errors"
	"fmt"
)

var errUnknownCodec = errors.New("unknown codec")

func errSizeOutOfRange(size int) error {
	return fmt.Errorf("a size of %d bytes is not between 0 and %d", size, MaxSize)
}

func errWrongSize(actual, claimed int) error {
	if actual > claimed {
		return fmt.Errorf("the entry holds more than the %d bytes it claims", claimed)
	}
	return fmt.Errorf("the entry holds %d of the %d bytes it claims", actual, claimed)
}
