/* Indices that are made of numbers which may be negative. */

/* Each reaches the last of the totals, which ends the state. */
IDIOM(signed_quotient_is_an_index)
{
	int delta = s->number;
	if (delta < -60 || delta > 50)
		return -1;
	return s->totals[delta / 4 + 19] + s->totals[delta / -5 + 19];
}

IDIOM(signed_product_is_an_index)
{
	int x = s->number, y = s->step;
	if (x < -5 || x > 4 || y < -3 || y > 3)
		return -1;
	return s->totals[x * y + 16] + s->totals[x * -3 + 16];
}

IDIOM(negative_error_is_scaled)
{
	int error = s->number - 12;
	if (error < -10 || error > -1)
		return -1;
	return s->totals[error * 3 + 34] + s->totals[~error + 22];
}

IDIOM(signed_number_is_rounded_down)
{
	int skew = s->number;
	if (skew < -13 || skew > 14)
		return -1;
	return s->totals[(skew & -4) + 19] + s->totals[(skew | 3) + 16];
}

IDIOM(remainder_is_made_positive)
{
	int day = s->number, turn = s->step;
	if (turn < 0)
		return -1;
	return s->totals[25 + (day % 7 < 0 ? day % 7 + 7 : day % 7)] +
	       s->totals[25 + (turn % 7 < 0 ? turn % 7 + 7 : turn % 7)];
}

IDIOM(signed_quotient_is_checked)
{
	int delta = s->number, phase = s->step;
	if (delta / 4 > 2 || delta / 4 < -1 || phase >> 2 > 2 || phase >> 2 < -2)
		return -1;
	return s->totals[delta + 20] + s->totals[phase + 20];
}

IDIOM(number_lies_in_an_aligned_block)
{
	int code = s->number;
	if ((code & -8) == 16)
		return s->totals[code + 8];
	return (code | 7) == -1 ? s->totals[code + 32] : -1;
}

/* It is too long to be inlined for its cost. */
static u32 *counter_of(struct state *s, u32 key)
{
	key = key * 31 + (key >> 7), key ^= key << 3, key += 0x9e37, key ^= key >> 11;
	key *= 17, key ^= key >> 5, key ^= key << 9, key ^= 0x5bd1, key = key * 13 + 1;
	key ^= key >> 13, key ^= key << 2, key ^= key >> 3, key *= 101, key ^= key >> 9;
	return &s->words[key & 15];
}

IDIOM(index_is_had_from_a_returned_pointer)
{
	u32 *first = counter_of(s, s->count), *second = counter_of(s, s->head);
	return *counter_of(s, s->kind) + s->totals[first - s->words] + s->totals[second - s->words + 16];
}
