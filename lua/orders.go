package lua

import _ "embed" // the scripts below

var (
	//go:embed orders/log.lua
	orderLog string
	//go:embed orders/poll.lua
	orderPoll string
	//go:embed orders/place.lua
	orderPlace string
)

// PollOrders returns the script that counts an agent's denials, and tells it of bans and resets.
func PollOrders() string { return orderLog + orderPoll }

// PlaceOrder returns the script that announces a reset, or lifts a ban.
func PlaceOrder() string { return orderLog + orderPlace }
