// Package grow enlarges a buffer whose final size is only a claim.
package grow

// Capacity returns the room to make for size bytes of a whole that is said to have
// claimed. That is at most about four times size, so memory follows the bytes that
// arrive. The steps end exactly at the claim, and together cost a third more.
func Capacity(size, claimed int) int {
	for claimed/4 >= max(size, 1) {
		claimed /= 4
	}
	return max(claimed, size)
}

// To returns buffer with room for size bytes in all.
func To(buffer []byte, size, claimed int) []byte {
	if size <= cap(buffer) {
		return buffer
	}
	return append(make([]byte, 0, Capacity(size, claimed)), buffer...)
}
