// A program that holds Python, linked to it or (with -DLIBRARY) loaded later.
#ifdef LIBRARY
#include <dlfcn.h>
#else
#include <Python.h>
#endif
#include <locale.h>
#include <stdlib.h>

int main(int count, char **words) {
    wchar_t *wide[16] = {0};
    setlocale(LC_ALL, "");
    setenv("PYTHONHOME", HOME, 1);
    for (int at = 0; at < count; at++) mbstowcs(wide[at] = calloc(4096, sizeof(wchar_t)), words[at], 4095);
#ifdef LIBRARY
    int (*Py_Main)(int, wchar_t **) = dlsym(dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL), "Py_Main");
#else
    // Naming the type makes the linker copy it into this program, and the library's own goes unused.
    if (!PyCode_Type.tp_name) abort();
#endif
    return Py_Main(count, wide);
}
