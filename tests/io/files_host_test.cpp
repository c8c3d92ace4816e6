// What does not depend on the device: parsing, converting, naming a wrong file, and replacing an old one.

#include "io/files_host/bad_file_cases.hpp"
#include "io/files_host/npy_cases.hpp"
#include "io/files_host/safetensors_cases.hpp"
#include "io/files_host/saving_cases.hpp"
#include "io/files_host/shard_cases.hpp"
