#pragma once

#include "millrace/base/packing.h"
#include "millrace/record/batch.h"

/* Appends `bytes` to `out`, in a framing of the codec that every Kafka client reads. */
void compress_append(enum batch_codec codec, struct slice bytes, byte_vector *out);
