/* A program with Python inside: embed SCRIPT */
#include <Python.h>

int main(int count, char** words) {
    Py_NoSiteFlag = 1; /* it would load extensions, which a stripped program cannot serve */
    Py_Initialize();
    return PyRun_SimpleString(words[count - 1]);
}
