/* Fires a USDT probe with arguments in each kind of place, and calls a function with eight. */

#define PROBE(arguments, ...)                                                   \
	__asm__ volatile("990: nop\n"                                           \
			 ".pushsection .note.stapsdt,\"?\",\"note\"\n"          \
			 ".balign 4\n.4byte 992f-991f, 994f-993f, 3\n"          \
			 "991: .asciz \"stapsdt\"\n992: .balign 4\n"            \
			 "993: .8byte 990b, 0, 0\n"                             \
			 ".asciz \"test\", \"fired\", \"" arguments "\"\n"      \
			 "994: .balign 4\n.popsection\n" ::__VA_ARGS__ : "memory")

__attribute__((noipa)) long eight(long a, long b, long c, long d, long e, long f, long g, long h)
{
	return a + b + c + d + e + f + g + h;
}

int main(void)
{
	short numbers[] = { 1, -2, 3, 0, 0, 0, 0 };
	PROBE("-4@$-5 1@%%al -2@2(%%rbx) 8@%%rcx", "a"(0x1234), "b"(numbers), "c"(1L << 40));
	return eight(1, 2, 3, 4, 5, 6, 7, 8) != 36;
}
