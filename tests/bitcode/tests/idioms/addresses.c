/* More such programs, with constant tables that hold addresses. */

static const char *const colours[] = {"red", "green", "blue", "violet", 0};

static const struct keyword {
	u32 code;
	const char *text;
	u64 length;
} keywords[] = {{1, "\1\2\1", 3}, {2, "\2", 1}, {3, "\3\1", 2}};

IDIOM(name_is_looked_up)
{
	if (s->kind >= 4)
		return 0;
	const char *name = colours[s->kind];
	int i;
	for (i = 0; name[i]; i++)
		s->name[i] = name[i];
	return i;
}

IDIOM(entry_may_be_null)
{
	const char *name = colours[s->count % 5];
	return name ? name[2] : 0;
}

IDIOM(list_of_names_ends_with_null)
{
	int sum = 0;
	for (const char *const *name = colours; *name; name++)
		sum += (*name)[0] * s->kind;
	return sum;
}

IDIOM(list_of_names_is_walked_to_its_end)
{
	int matches = 0;
	for (const char *const *name = colours; name != colours + 4; name++)
		for (int i = 0; (*name)[i]; i++)
			matches += ((*name)[i] & 3) == s->name[i];
	return matches;
}

IDIOM(packet_starts_with_a_keyword)
{
	for (int i = 0; i < 3; i++) {
		const struct keyword *word = &keywords[i];
		if (data + word->length <= end && !__builtin_memcmp(data, word->text, word->length))
			return word->code;
	}
	return 0;
}

IDIOM(local_array_holds_pointers)
{
	char *parts[4] = { s->name, (char *)s->bytes, s->name + 8, (char *)s->bytes + 100 };
	if (s->count >= 4)
		return 0;
	return parts[s->count][3];
}
