/* These are the few things that the stand-in asks of the system, on Unix and on Windows. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static void library_path(char *path, size_t size) {
  HMODULE module;
  /* Pinning keeps the library loaded under sessions that outlive its registration. */
  DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  GetModuleHandleExA(flags, (const char *)library_path, &module);
  GetModuleFileNameA(module, path, size);
}

static void wait_for(long milliseconds) { Sleep(milliseconds); }

/* A real access violation would open a debugger. */
static void crash(void) { TerminateProcess(GetCurrentProcess(), STATUS_ACCESS_VIOLATION); }

static bool append_at_once(const char *path, const char *bytes, size_t size) {
  DWORD written = 0, shared = FILE_SHARE_READ | FILE_SHARE_WRITE;
  HANDLE file = CreateFileA(path, FILE_APPEND_DATA, shared, NULL, OPEN_ALWAYS, 0, NULL);
  WriteFile(file, bytes, size, &written, NULL);
  CloseHandle(file);
  return written == size;
}

#else
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <time.h>

static void library_path(char *path, size_t size) {
  Dl_info library;
  dladdr(library_path, &library);
  snprintf(path, size, "%s", library.dli_fname);
}

static void wait_for(long milliseconds) {
  struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  while (nanosleep(&left, &left) != 0) continue;
}

static void crash(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  raise(SIGSEGV);
}

static bool append_at_once(const char *path, const char *bytes, size_t size) {
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0666);
  bool written = write(file, bytes, size) == (ssize_t)size;
  close(file);
  return written;
}
#endif
