// Package amqp10 converts between transport.Message and the AMQP 1.0 message
// format, in which a stream stores its messages.
//
// Both directions follow the broker's own conversion to and from AMQP 0-9-1, so
// that a message reads the same over either protocol.
package amqp10

// Format codes, from part 1.6 of the specification. The high four bits of a code
// tell how its value is delimited.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBool       = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeBinary32   = 0xb0
	codeString32   = 0xb1
	codeSymbol32   = 0xb3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeList32     = 0xd0
	codeMap32      = 0xd1
	codeArray8     = 0xe0
	codeArray32    = 0xf0

	// wide turns a code with 8-bit sizes into its sibling with 32-bit sizes.
	wide = 0x10
)

// Section descriptors, from part 3.2.
const (
	sectionHeader = 0x70 + iota
	sectionDeliveryAnnotations
	sectionAnnotations
	sectionProperties
	sectionApplicationProperties
	sectionData
	sectionSequence
	sectionValue
	sectionFooter

	notASection = 0
)

// Positions in the properties list.
const (
	propertyMessageID       = 0
	propertyUserID          = 1
	propertyTo              = 2
	propertySubject         = 3
	propertyReplyTo         = 4
	propertyCorrelationID   = 5
	propertyContentType     = 6
	propertyContentEncoding = 7
	propertyExpiryTime      = 8
	propertyCreationTime    = 9
	propertyGroupID         = 10
	propertyGroupSequence   = 11
	propertyReplyToGroupID  = 12
)

// Positions in the header section.
const (
	headerPriority = 1
	headerTTL      = 2
)

const (
	// annotationPrefix starts the name of every header that is an annotation.
	annotationPrefix = "x-"
	// typeAnnotation is where the broker keeps the AMQP 0-9-1 type property.
	typeAnnotation       = "x-basic-type"
	exchangeAnnotation   = "x-exchange"
	routingKeyAnnotation = "x-routing-key"
	priorityAnnotation   = "x-basic-priority"
	expirationAnnotation = "x-basic-expiration"
	// footerHeader is the broker's name for the header that holds an encoded footer.
	footerHeader = "x-amqp-1.0-footer"
	// maxShortString is the room that AMQP 0-9-1 has for a key or a property.
	maxShortString = 255
)
