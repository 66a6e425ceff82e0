/* Reading commands and writing answers. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "peer.h"

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("C peer: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	_exit(1);
}

bool is_verb(const char *command, const char *verb)
{
	return strcspn(command, " ") == strlen(verb) && !strncmp(command, verb, strlen(verb));
}

static const char *find(const char *command, const char *name)
{
	size_t len = strlen(name);

	for (const char *at = strchr(command, ' '); at; at = strchr(at + 1, ' '))
		if (!strncmp(at + 1, name, len) && at[1 + len] == '=')
			return at + len + 2;
	return NULL;
}

bool has(const char *command, const char *name)
{
	return find(command, name) != NULL;
}

/* The value ends at the next space. */
const char *text(const char *command, const char *name)
{
	const char *value = find(command, name);

	if (!value)
		die("no %s in: %s", name, command);
	return value;
}

uint64_t number(const char *command, const char *name)
{
	return strtoull(text(command, name), NULL, 10);
}

uint64_t number_or(const char *command, const char *name, uint64_t otherwise)
{
	return has(command, name) ? number(command, name) : otherwise;
}

size_t numbers(const char *command, const char *name, size_t values[MAX_PARTS])
{
	const char *next = text(command, name);

	for (size_t count = 0; count < MAX_PARTS; count++) {
		char *end;

		values[count] = strtoull(next, &end, 10);
		if (*end != ',')
			return count + 1;
		next = end + 1;
	}
	die("too many parts in: %s", command);
}

/* The caller frees the bytes. A field that is absent has none. */
size_t hex_bytes(const char *command, const char *name, uint8_t **bytes)
{
	const char *digits = has(command, name) ? text(command, name) : "";
	size_t len = strcspn(digits, " ") / 2;

	*bytes = malloc(len + 1);
	for (size_t i = 0; i < len; i++) {
		char pair[] = { digits[2 * i], digits[2 * i + 1], 0 };

		(*bytes)[i] = strtoul(pair, NULL, 16);
	}
	return len;
}

void print_hex(const char *name, const uint8_t *bytes, size_t len)
{
	printf(" %s=", name);
	for (size_t i = 0; i < len; i++)
		printf("%02x", bytes[i]);
}
