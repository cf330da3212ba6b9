/* The version of the disk format that this build writes. docs/disk-format.md describes it. */
#pragma once

/* Each of Millrace's own files carries this. Files of earlier versions can still be read. */
enum { FORMAT_VERSION = 2 };
