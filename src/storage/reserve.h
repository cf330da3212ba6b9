/*
 * A file of ballast in each log folder. When something else fills the disk to its last block,
 * giving it up leaves room to start, to checkpoint and to delete topics.
 */
#pragma once

#include "millrace/storage/folder.h"

/* Blocks. Drops or restores the reserve as space requires, and returns the bytes then free. */
int64_t reserve_adjust(const struct folder *folder, struct disk *disk);
