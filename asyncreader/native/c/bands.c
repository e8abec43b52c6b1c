// The AC scans of a progressive JPEG.
#include "avx2.h"
#include "progressive.h"

_Static_assert(63 * (16 + 10) + 16 + 14 <= MOST_BITS_OF_BLOCK,
               "63 coefficients and an end of band may be read past the padding.");

void make_mask_tables(MaskTables *tables) {
    tables->set_bits[0] = tables->bit_counts[0] = 0;
    for (int byte = 1; byte < 256; ++byte) {
        const int rest = byte & (byte - 1);
        tables->set_bits[byte] = tables->set_bits[rest] << 8 | __builtin_ctz(byte);
        tables->bit_counts[byte] = tables->bit_counts[rest] + 1;
    }
    for (int i = 0; i < 64; ++i) {
        tables->byte_of.at[PLACES[i]] = (int16_t)(i / 8);
        tables->bit_of.at[PLACES[i]] = (int16_t)(1 << i % 8);
    }
}

// Refills, looks the next symbol up, and counts its bits as taken.
INLINE uint32_t next_symbol(Reader *r, const BandCode *code) {
    uint32_t entry = code->entries[r->bits >> (64 - BAND_BITS)];
    refill(r);
    if (RARELY(!entry)) entry = long_band_entry(code, r->bits >> 48);
    r->state -= (uint8_t)entry;
    return entry;
}

INLINE int advance_of(uint32_t entry) { return (uint8_t)(entry >> 8); }

// The number of blocks that an end of band ends, after this one.
INLINE int take_ended_blocks(Reader *r, uint32_t entry) {
    return (int)((entry >> 16) + take_masked(r, entry, entry >> 16));
}

// ---- A band's first scan ----

INLINE bool read_first(BandScan *scan, const BlockLine *line, int x, int end) {
    Reader r = scan->reader;
    const uint8_t *limit = scan->data + scan->start[1];
    const int top = 64 - scan->header.first, bottom = 63 - scan->header.last;
    const int unit = 1 << scan->header.shift;
    for (x += scan->ended_blocks; x < end; ++x) {
        const int index = index_in(line, x);
        Block *block = line->blocks + index;
        uint64_t nonzero = 0;
        for (int at = top; at > bottom;) {
            const uint32_t entry = next_symbol(&r, &scan->ac), mask = entry >> 16;
            at -= advance_of(entry);
            if (at < bottom) {
                if (RARELY(advance_of(entry) != ENDS_BAND)) return false;
                x += take_ended_blocks(&r, entry);
                break;
            }
            block->at[PLACES[at]] = (int16_t)(take_value(&r, entry, mask) * unit);
            nonzero |= (uint64_t)(mask & 1) << at;  // A run of 16 zeros has no value.
        }
        line->masks[index] |= nonzero;
        if (is_far_past(&r, limit)) return false;
    }
    scan->ended_blocks = x - end;
    scan->reader = r;
    return true;
}

// ---- A scan that refines a band ----
//
// Its runs count only coefficients that are still zero. Each other one that a run passes has a bit
// after the symbol, which says whether it grows. For example, take the band 0 5 0 -3 0 and a symbol
// with a run of 2: the last coefficient becomes 1 or -1, and two bits follow, for 5 and -3.
// With a list of the zeros, a symbol needs no loop: its bits are all taken at once.

// Lists the bits that are set, from the lowest up, and returns their number.
INLINE int list_bits(const MaskTables *tables, uint64_t mask, uint8_t list[64 + 8]) {
    int count = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i, mask >>= 8) {
        const uint64_t numbers = tables->set_bits[mask & 255] + 0x0808080808080808u * i;
        memcpy(list + count, &numbers, sizeof numbers);
        count += tables->bit_counts[mask & 255];
    }
    return count;
}

// Appends the next `count` bits to `bits`.
INLINE uint64_t take_more(Reader *r, uint64_t bits, int count) {
    _Static_assert(16 + 1 + 32 <= 56 && 16 + 1 + 32 + BAND_BITS <= 64,
                   "A symbol, 32 bits and an index do not fit a refill.");
    if (RARELY(count > 32)) {
        bits = bits << 32 | r->bits >> 32;
        r->bits <<= 32;
        r->state -= 32;
        count -= 32;
        refill(r);
    }
    bits = bits << count | r->bits >> 1 >> (63 - count);
    r->bits <<= count;
    r->state -= count;
    return bits;
}

// `grows` has a bit for each coefficient of `old`. Those with a 1 move away from zero by `unit`.
typedef void Grow(Block *block, uint64_t old, uint64_t grows, int unit, const MaskTables *tables);

INLINE void grow(Block *block, uint64_t old, uint64_t grows, int unit, const MaskTables *tables) {
    (void)tables;
    for (; grows; old &= old - 1, grows >>= 1) {
        int16_t *value = block->at + PLACES[__builtin_ctzll(old)];
        *value += (int16_t)((*value >> 15 | 1) * unit * (int)(grows & 1));
    }
}

INLINE bool read_refinement(Grow *grow, BandScan *scan, const BlockLine *line, int x, int end) {
    Reader r = scan->reader;
    const uint8_t *limit = scan->data + scan->start[1];
    const int top = 64 - scan->header.first, bottom = 63 - scan->header.last;
    const uint64_t band = ((uint64_t)1 << top) - ((uint64_t)1 << bottom);
    const int unit = 1 << scan->header.shift;
    int ended_blocks = scan->ended_blocks;
    for (; x < end; ++x) {
        const int index = index_in(line, x);
        Block *block = line->blocks + index;
        const uint64_t old = line->masks[index] & band;
        uint64_t grows = 0;
        int unread;  // Of `old`.
        if (ended_blocks) {
            --ended_blocks;
            unread = __builtin_popcountll(old);
        } else {
            uint8_t zeros[64 + 8];
            uint64_t nonzero = 0;
            int at = top, left = list_bits(line->tables, band & ~old, zeros);
            do {
                const uint32_t entry = next_symbol(&r, &scan->ac), mask = entry >> 16;
                const int advance = advance_of(entry);
                if (advance > left) {
                    if (RARELY(advance != ENDS_BAND)) return false;
                    ended_blocks = take_ended_blocks(&r, entry);
                    break;
                }
                const int before = at - advance;
                at = zeros[left -= advance];
                block->at[PLACES[at]] = (int16_t)(take_value(&r, entry, mask) * unit);
                nonzero |= (uint64_t)mask << at;
                grows = take_more(&r, grows, before - at);
            } while (at > bottom);
            line->masks[index] |= nonzero;
            unread = at - bottom - left;
        }
        refill(&r);
        grows = take_more(&r, grows, unread);
        if (x >= line->wanted_from && x < line->wanted_to)
            grow(block, old, grows, unit, line->tables);
        if (is_far_past(&r, limit)) return false;
    }
    scan->ended_blocks = ended_blocks;
    scan->reader = r;
    return true;
}

bool read_band(BandScan *scan, const BlockLine *line, int x, int end) {
    if (scan->header.refines) return read_refinement(grow, scan, line, x, end);
    return read_first(scan, line, x, end);
}

#ifdef AVX2
AVX2 INLINE void grow_avx2(Block *block, uint64_t old, uint64_t grows, int unit,
                           const MaskTables *tables) {
    const __m256i mask = _mm256_set1_epi64x((int64_t)_pdep_u64(grows, old));
    for (int i = 0; i < 64; i += 16) {
        const __m256i bit = LOAD(tables->bit_of.at + i), values = LOAD(block->at + i);
        const __m256i bytes = _mm256_shuffle_epi8(mask, LOAD(tables->byte_of.at + i));
        const __m256i growing = _mm256_cmpeq_epi16(_mm256_and_si256(bytes, bit), bit);
        const __m256i away = _mm256_sign_epi16(_mm256_set1_epi16((short)unit), values);
        STORE(block->at + i, _mm256_add_epi16(values, _mm256_and_si256(growing, away)));
    }
}

AVX2 bool read_band_avx2(BandScan *scan, const BlockLine *line, int x, int end) {
    if (scan->header.refines) return read_refinement(grow_avx2, scan, line, x, end);
    return read_first(scan, line, x, end);
}
#endif
