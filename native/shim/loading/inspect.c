#include "inspect.h"

#include "bare.h"

static bool read_header(const char *path, Elf64_Ehdr *file) {
  return bare_read(path, 0, file, sizeof *file) == sizeof *file &&
         bare_after((const char *)file->e_ident, ELFMAG) && file->e_ident[EI_CLASS] == ELFCLASS64 &&
         file->e_machine == EM_X86_64;
}

bool inspect_can_load(const char *path) {
  Elf64_Ehdr file;
  return read_header(path, &file);
}

size_t inspect_thread_bytes(const char *path) {
  Elf64_Ehdr file;
  Elf64_Phdr segments[32];
  if (!read_header(path, &file)) return 0;
  /* BOLT and patchelf move these to the far end of the file. */
  size_t count = bare_read(path, file.e_phoff, segments, sizeof segments) / sizeof *segments;
  for (size_t i = 0; i < count && i < file.e_phnum; i++) {
    if (segments[i].p_type == PT_TLS) return segments[i].p_memsz + segments[i].p_align;
  }
  return 0;
}

static Elf64_Xword value_of(const struct link_map *map, Elf64_Sxword tag) {
  for (const Elf64_Dyn *entry = map->l_ld; entry && entry->d_tag; entry++) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

/* The loader has added the library's address, unless the section is read-only. */
static const void *table_of(const struct link_map *map, Elf64_Sxword tag) {
  Elf64_Addr address = value_of(map, tag);
  return (const void *)(address && address < map->l_addr ? address + map->l_addr : address);
}

static bool is_defined_as(const struct link_map *map, uint32_t index, const char *name) {
  const Elf64_Sym *symbol = (const Elf64_Sym *)table_of(map, DT_SYMTAB) + index;
  const char *names = table_of(map, DT_STRTAB);
  return symbol->st_shndx != SHN_UNDEF && bare_equal(names + symbol->st_name, name);
}

static bool defines(const struct link_map *map, const char *name) {
  const struct {
    uint32_t buckets, first_symbol, filter_words, filter_shift;
    uint64_t filter[];
  } *gnu = table_of(map, DT_GNU_HASH);
  if (!gnu) {
    const struct {
      uint32_t buckets, symbols;
    } *old = table_of(map, DT_HASH);
    for (uint32_t index = 0; old && index < old->symbols; index++) {
      if (is_defined_as(map, index, name)) return true;
    }
    return false;
  }
  uint32_t hash = 5381;
  for (const char *at = name; *at; at++) hash = 33 * hash + (unsigned char)*at;
  const uint32_t *buckets = (const uint32_t *)(gnu->filter + gnu->filter_words);
  for (uint32_t index = gnu->buckets ? buckets[hash % gnu->buckets] : 0; index; index++) {
    if (is_defined_as(map, index, name)) return true;
    if (buckets[gnu->buckets + index - gnu->first_symbol] & 1) break; /* The chain's last */
  }
  return false;
}

bool inspect_has_malloc_and_lazy_storage(const struct link_map *map) {
  return !(value_of(map, DT_FLAGS) & DF_STATIC_TLS) && defines(map, "malloc");
}
