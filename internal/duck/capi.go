package duck

/*
// The parts of DuckDB's C API that the mapping package lacks, or offers only with C pointers as data.
#include <stdint.h>

int duckdb_pending_prepared_streaming(void *stmt, void **pending);
char *duckdb_geometry_type_get_crs(void *type);
void duckdb_free(void *ptr);
void duckdb_unsafe_vector_assign_string_element_len(void *vector, uint64_t index, void *str, uint64_t len);
void duckdb_table_function_set_extra_info(void *function, uintptr_t handle, void *destroy);
uintptr_t duckdb_bind_get_extra_info(void *info);
void duckdb_bind_set_bind_data(void *info, uintptr_t handle, void *destroy);
uintptr_t duckdb_init_get_bind_data(void *info);
void duckdb_init_set_init_data(void *info, uintptr_t handle, void *destroy);
uintptr_t duckdb_function_get_init_data(void *info);

void hybridduck_bind(void *info);
void hybridduck_init(void *info);
void hybridduck_scan(void *info, void *chunk);
void hybridduck_drop(uintptr_t handle);
*/
import "C"

import (
	"runtime/cgo"
	"unsafe"

	"github.com/duckdb/duckdb-go/v2/mapping"
)

func pendingStreaming(stmt mapping.PreparedStatement, out *mapping.PendingResult) mapping.State {
	var pending unsafe.Pointer
	state := C.duckdb_pending_prepared_streaming(stmt.Ptr, &pending) //nolint:gocritic // A false match in cgo's code.
	out.Ptr = pending
	return mapping.State(state)
}

func geometryCRS(t mapping.LogicalType) string {
	crs := C.duckdb_geometry_type_get_crs(t.Ptr)
	defer C.duckdb_free(unsafe.Pointer(crs))
	return C.GoString(crs)
}

// assignBytes copies b into the vector's heap, as its first value.
func assignBytes(v mapping.Vector, b []byte) {
	C.duckdb_unsafe_vector_assign_string_element_len(v.Ptr, 0, unsafe.Pointer(&b[0]), C.uint64_t(len(b)))
}

func setCallbacks(f mapping.TableFunction, name string) {
	C.duckdb_table_function_set_extra_info(f.Ptr, C.uintptr_t(cgo.NewHandle(name)), C.hybridduck_drop)
	mapping.TableFunctionSetBind(f, C.hybridduck_bind)
	mapping.TableFunctionSetInit(f, C.hybridduck_init)
	mapping.TableFunctionSetFunction(f, C.hybridduck_scan)
}

//export hybridduck_bind
func hybridduck_bind(ptr unsafe.Pointer) {
	name := cgo.Handle(C.duckdb_bind_get_extra_info(ptr)).Value().(string)
	if b := bindTable(mapping.BindInfo{Ptr: ptr}, name); b != nil {
		C.duckdb_bind_set_bind_data(ptr, C.uintptr_t(cgo.NewHandle(b)), C.hybridduck_drop)
	}
}

//export hybridduck_init
func hybridduck_init(ptr unsafe.Pointer) {
	b := cgo.Handle(C.duckdb_init_get_bind_data(ptr)).Value().(*boundTable)
	s := b.newScan(mapping.InitInfo{Ptr: ptr})
	C.duckdb_init_set_init_data(ptr, C.uintptr_t(cgo.NewHandle(s)), C.hybridduck_drop)
}

//export hybridduck_scan
func hybridduck_scan(ptr, chunk unsafe.Pointer) {
	s := cgo.Handle(C.duckdb_function_get_init_data(ptr)).Value().(*scan)
	if err := s.next(mapping.DataChunk{Ptr: chunk}); err != nil {
		mapping.FunctionSetError(mapping.FunctionInfo{Ptr: ptr}, s.conn.stash(err))
	}
}

//export hybridduck_drop
func hybridduck_drop(handle C.uintptr_t) {
	h := cgo.Handle(handle)
	if s, ok := h.Value().(*scan); ok {
		s.close()
	}
	h.Delete()
}
