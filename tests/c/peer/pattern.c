/* Test bytes that differ with the seed and the position, and a digest that depends on order. */
#include <string.h>

#include "peer.h"

#define ODD 0x9e3779b97f4a7c15u

static uint64_t word(uint64_t seed, uint64_t index)
{
	uint64_t product = (seed * ODD + index) * ODD;

	return product ^ product >> 32;
}

void fill(uint8_t *bytes, size_t len, uint64_t seed)
{
	size_t whole = len / 8;
	uint64_t value;

	for (size_t i = 0; i < whole; i++) {
		value = word(seed, i);
		memcpy(bytes + 8 * i, &value, 8);
	}
	value = word(seed, whole);
	memcpy(bytes + 8 * whole, &value, len % 8);
}

static uint64_t absorb(uint64_t state, uint64_t value)
{
	return ((state << 23 | state >> 41) ^ value) * ODD;
}

uint64_t digest(const uint8_t *bytes, size_t len)
{
	uint64_t state = len, value, tail = 0;

	for (size_t i = 0; i < len / 8; i++) {
		memcpy(&value, bytes + 8 * i, 8);
		state = absorb(state, value);
	}
	memcpy(&tail, bytes + len / 8 * 8, len % 8);
	return absorb(state, tail);
}
