
/* Cursors that are only ever asked whether they are at their end. */

struct bytes_left {
	u8 *next, *end;
};

static u8 *next_byte(struct bytes_left *left)
{
	return left->next == left->end ? 0 : left->next++;
}

IDIOM(iterator_with_escapes)
{
	struct bytes_left left = { s->bytes, s->bytes + s->kind };
	u32 sum = 0;
	for (u8 *byte; (byte = next_byte(&left)); sum += *byte)
		if (*byte == 2 && !(byte = next_byte(&left)))
			return -1;
	return sum;
}

IDIOM(iterator_in_phases)
{
	struct bytes_left left = { s->bytes, s->bytes + s->kind };
	u32 sum = 0;
	u8 *byte;
	while ((byte = next_byte(&left)) && *byte < 2)
		;
	while ((byte = next_byte(&left)) && *byte != 3)
		sum += *byte;
	byte = next_byte(&left);
	return byte ? sum + *byte : sum;
}

IDIOM(words_in_pairs)
{
	u32 *word = s->words, *last = word + (s->kind & 15), sum = 0;
	while (word != last) {
		u32 first = *word++;
		if (word == last)
			break;
		sum += first * *word++;
	}
	return sum;
}

IDIOM(escapes_backwards)
{
	u8 *p = s->bytes + (s->kind & 63);
	u32 sum = 0;
	while (p != s->bytes) {
		u8 byte = *--p;
		if (byte == 2) {
			if (p == s->bytes)
				return -1;
			byte = *--p;
		}
		sum += byte;
	}
	return sum;
}

IDIOM(escapes_in_packet)
{
	u32 sum = 0;
	if (data + 100 < end)
		return 9;
	for (u8 *p = data; p != end; p++) {
		if (*p == 2 && ++p == end)
			return -1;
		sum += *p;
	}
	return sum;
}

IDIOM(resumed_machine)
{
	u8 *p = s->bytes, *last = p + (s->length & 127);
	u32 number = s->count, state = s->kind & 3;
	if (p == last)
		return 0;
	switch (state) {
	between:
		state = 1;
		if (++p == last)
			break;
	case 1:
		if (*p == 1)
			goto word;
		if (*p < 10)
			goto digit;
		goto between;
	word:
		state = 2;
		if (++p == last)
			break;
	case 2:
		if (*p == 2)
			goto digit;
		if (*p < 20)
			goto word;
		goto between;
	digit:
		state = 3;
		number = number * 10 + *p;
		if (++p == last)
			break;
	case 3:
		if (*p == 3)
			goto word;
		if (*p < 30)
			goto digit;
	}
	s->count = number;
	s->kind = state;
	return p - s->bytes;
}
