#pragma once

// How the program and its shared libraries find each other, and stay loaded.
//
// Symbols cannot do the first: a library may hide them, and a program does not show its own to a plugin. So each file
// that includes this header carries an ELF note, which says where a pointer of that file lies. The loader lists the
// notes of everything that it has loaded, and the first of those pointers to be set decides for all.

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

extern "C" {
/// Serves as those pointers do where there are no notes, among the libraries that export it.
__attribute__((visibility("default"))) inline void* sinter_state = nullptr;
}

namespace sinter::detail::libraries {

/// Sets `pointer` to `proposal` unless it is set already, and returns what it then holds.
inline void* settle(void*& pointer, void* proposal) noexcept {
  void* held = nullptr;
  const bool is_first =
      __atomic_compare_exchange_n(&pointer, &held, proposal, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return is_first ? proposal : held;
}

inline constexpr int never_unload = RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE;

#if defined(__linux__) && defined(__LP64__)

// The note is in no section group, so that --gc-sections keeps it. Tools such as patchelf move notes, so the pointer's
// place is the difference of two offsets, which leads there from the ELF header. No release may change this format.
#ifndef __CUDA_ARCH__
__asm__(
    ".hidden __ehdr_start\n"
    ".pushsection .note.sinter, \"a\", %note\n"
    ".balign 4\n"
    ".long 7, 16, 1\n"
    ".ascii \"Sinter\\0\\0\"\n"
    ".quad 2f - .\n"
    ".quad __ehdr_start - . + 8\n"
    ".popsection\n"
    ".pushsection .data.sinter, \"aw\", %progbits\n"
    ".balign 8\n"
    "2: .ascii \"Sinter\\0\\0\"\n"
    ".quad 0\n"
    ".popsection");
#endif

struct NoteHeader {
  std::uint32_t name_bytes = 7, content_bytes = 16, type = 1;
  char name[8] = "Sinter";
};

/// What a note leads to.
struct MarkedPointer {
  char name[8];
  void* pointer;
};

// These are Elf64_Phdr, the start of dl_phdr_info, and dl_iterate_phdr. Their header defines thousands of macros.
struct Segment {
  static constexpr std::uint32_t loaded = 1, notes = 4;
  static constexpr std::uint32_t readable = 4, writable = 2;

  std::uint32_t type, permissions;
  std::uint64_t file_offset, address, physical_address, file_bytes, bytes, alignment;
};

struct Library {
  std::uintptr_t base;
  /// Empty for the program itself.
  const char* path;
  const Segment* segments;
  std::uint16_t segment_count;

  bool holds(std::uintptr_t address, std::size_t bytes, std::uint32_t permission) const {
    for (const Segment* segment = segments; segment != segments + segment_count; ++segment) {
      if (segment->type != Segment::loaded || (segment->permissions & permission) == 0) continue;
      const std::uintptr_t offset = address - base - segment->address;
      if (offset < segment->bytes && bytes <= segment->bytes - offset) return true;
    }
    return false;
  }

  std::uintptr_t elf_header() const {
    for (const Segment* segment = segments; segment != segments + segment_count; ++segment) {
      if (segment->type == Segment::loaded && segment->file_offset == 0) return base + segment->address;
    }
    return base;
  }
};

__attribute__((visibility("default"))) int for_each_library(int (*visit)(Library*, std::size_t, void* context),
                                                            void* context) __asm__("dl_iterate_phdr");

/// The pointer that a note at these bytes leads to, or null if they hold no note of ours.
[[gnu::cold]] inline void** pointer_of_note(const Library& library, const char* note) {
  constexpr NoteHeader header;
  if (std::memcmp(note, &header, sizeof header) != 0) return nullptr;
  std::uintptr_t offsets[2];
  std::memcpy(offsets, note + sizeof header, sizeof offsets);
  const std::uintptr_t address = library.elf_header() + offsets[0] - offsets[1];
  if (!library.holds(address, sizeof(MarkedPointer), Segment::writable)) return nullptr;
  auto* marked = reinterpret_cast<MarkedPointer*>(address);
  return std::memcmp(marked->name, header.name, sizeof header.name) == 0 ? &marked->pointer : nullptr;
}

[[gnu::cold]] inline int settle_notes(Library* library, std::size_t /*size*/, void* context) {
  void*& proposal = *static_cast<void**>(context);
  constexpr std::size_t note_bytes = sizeof(NoteHeader) + NoteHeader{}.content_bytes;
  for (int index = 0; index < library->segment_count; ++index) {
    const Segment& segment = library->segments[index];
    const std::uintptr_t start = library->base + segment.address;
    if (segment.type != Segment::notes || !library->holds(start, segment.bytes, Segment::readable)) continue;
    // Linkers differ in how they pad notes, so each word is tried as the start of one.
    for (std::size_t offset = 0; offset + note_bytes <= segment.bytes; offset += 4) {
      void** pointer = pointer_of_note(*library, reinterpret_cast<const char*>(start + offset));
      if (pointer != nullptr) proposal = settle(*pointer, proposal);
    }
  }
  return 0;
}

/// Libraries are visited in the order in which they were loaded, so threads that race meet at the same first pointer.
inline void* settle_all_notes(void* proposal) noexcept {
  for_each_library(settle_notes, &proposal);
  return proposal;
}

// Before glibc 2.34 this is in libdl, which a program need not link. Without libdl, nothing can unload a library.
static void* find_symbol(void* library, const char* name) noexcept __attribute__((weakref("dlsym")));

/// Makes dlclose leave the library that holds `address` in memory.
[[gnu::cold]] inline bool keep_loaded(const void* address) noexcept {
  struct Search {
    std::uintptr_t address;
    const char* path;
  } search{reinterpret_cast<std::uintptr_t>(address), nullptr};
  const auto visit = [](Library* library, std::size_t /*size*/, void* context) {
    Search& found = *static_cast<Search*>(context);
    if (library->holds(found.address, 1, Segment::readable)) found.path = library->path;
    return found.path != nullptr ? 1 : 0;
  };
  for_each_library(visit, &search);
  if (search.path == nullptr || search.path[0] == '\0' || &find_symbol == nullptr) return false;
  // To name dlopen would draw a warning from the linker for each static program.
  const auto open = reinterpret_cast<void* (*)(const char*, int)>(find_symbol(RTLD_DEFAULT, "dlopen"));
  return open != nullptr && open(search.path, never_unload) != nullptr;
}

#else

inline void* settle_all_notes(void* proposal) noexcept { return proposal; }

[[gnu::cold]] inline bool keep_loaded(const void* address) noexcept {
  Dl_info library{};
  return dladdr(address, &library) != 0 && dlopen(library.dli_fname, never_unload) != nullptr;
}

#endif

/// Returns the same pointer in every library of the process: the first that any of them proposed.
[[gnu::cold]] inline void* agree_on(void* proposal) noexcept {
  void* const exported = __atomic_load_n(&sinter_state, __ATOMIC_ACQUIRE);
  return settle(sinter_state, settle_all_notes(exported != nullptr ? exported : proposal));
}

/// A library's tensors, histories, handlers and share of the state all point into it, and may outlive its dlclose. It
/// is hidden so that each library has its own.
__attribute__((visibility("hidden"))) inline const bool stays_loaded = keep_loaded(&stays_loaded);

}  // namespace sinter::detail::libraries
