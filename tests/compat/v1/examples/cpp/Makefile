# PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make
all: out_of_memory adapters one_map

out_of_memory: out_of_memory.c
	$(CC) -std=c99 $(CFLAGS) $< -o $@ $(shell pkg-config --cflags --libs bfc)

adapters: adapters.cc
	$(CXX) -std=c++17 $(CXXFLAGS) $< -o $@ $(shell pkg-config --cflags --libs bfc)

one_map: one_map.cc
	$(CXX) -std=c++20 $(CXXFLAGS) $< -o $@ $(shell pkg-config --cflags --libs bfc_cxx)
