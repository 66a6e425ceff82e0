/* Usage: old_libfabric PROVIDER. Loads it as libfabric 1.8 would, and succeeds if it declines. */
#include <dlfcn.h>
#include <stdint.h>

uint32_t fi_version(void)
{
	return 1 << 16 | 8;
}

int main(int argc, char **argv)
{
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : 0;
	void *(*start)(void) = library ? dlsym(library, "fi_prov_ini") : 0;

	return !start || start();
}
