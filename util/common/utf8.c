/* SPDX-License-Identifier: BSD-2-Clause */
#include "utf8.h"

size_t utf8_length(const unsigned char *bytes)
{
	static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
	size_t length = *bytes >= 0xf0 ? 4 : 2 + (*bytes >= 0xe0);
	uint32_t code = *bytes & 0x7fU >> length;

	if (*bytes < 0xc0 || *bytes >= 0xf8)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	bool surrogate = code >= 0xd800 && code <= 0xdfff;
	return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}
