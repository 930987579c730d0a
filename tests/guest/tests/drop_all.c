unsigned dropped;

__attribute__((section("xdp"))) int drop_all(void *context)
{
	dropped++;
	return 1;
}
