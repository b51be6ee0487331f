# Debian's and Ubuntu's MinGW-w64, with POSIX threads. Programs run under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)  # So that they need none of MinGW's DLLs.
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
