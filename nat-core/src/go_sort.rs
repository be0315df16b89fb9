//! Sorts a list so that elements with equal keys end up in the same order as after Go's `sort.Slice`.
//!
//! gardener/vpn2 sorts a class's ranges by size with that function, and hands out aliases in the resulting order. The
//! function is unstable but deterministic, so to compute vpn2's aliases, ties must fall exactly as they do there.
//!
//! Go uses pattern-defeating quicksort, which takes O(n log n) time at worst. Every constant and every choice between
//! equal elements below affects the result, so none can be tuned. The tests hold orders recorded with Go 1.26.

/// A part of up to this many elements is sorted stably.
const MAX_STABLE: usize = 12;
/// A part of at least this many elements gets a larger sample for its pivot, and may be repaired instead of split.
const MIN_LONG: usize = 50;
/// How many times a part is searched for an element that is out of order, before it is split after all.
const REPAIR_ATTEMPTS: usize = 5;

/// An element's key, and its position in the original list.
#[derive(Clone, Copy)]
struct Entry {
    key: u8,
    origin: usize,
}

/// A stretch of the list that still has to be sorted. Parts do not affect each other, so any may be taken next.
struct Part<'a> {
    entries: &'a mut [Entry],
    /// The key just before this part in the list. No key in the part is smaller.
    floor: Option<u8>,
    /// How many more uneven splits are tolerated before heapsort takes over.
    uneven_splits_left: u32,
    /// Whether this is the larger part of a split whose smaller part got less than an eighth.
    after_uneven_split: bool,
    /// Whether this is the larger part of a split that had to exchange elements.
    after_exchanges: bool,
}

/// `items` in ascending order of `key`.
pub(crate) fn sorted_like_go<T: Copy>(items: &[T], key: impl Fn(&T) -> u8) -> Vec<T> {
    let mut entries: Vec<_> = items.iter().enumerate().map(|(origin, item)| Entry { key: key(item), origin }).collect();
    let mut pending = vec![Part::new(&mut entries, None, bit_length(items.len()))];
    while let Some(part) = pending.pop() {
        part.advance(&mut pending);
    }
    entries.iter().map(|entry| items[entry.origin]).collect()
}

impl<'a> Part<'a> {
    fn new(entries: &'a mut [Entry], floor: Option<u8>, uneven_splits_left: u32) -> Self {
        Part { entries, floor, uneven_splits_left, after_uneven_split: false, after_exchanges: false }
    }

    /// Sorts this part, or divides it and adds what is still unsorted to `pending`.
    fn advance(mut self, pending: &mut Vec<Part<'a>>) {
        if self.entries.len() <= MAX_STABLE {
            return self.entries.sort_by_key(|entry| entry.key);
        }
        if self.uneven_splits_left == 0 {
            return heapsort(self.entries);
        }
        if self.after_uneven_split {
            scramble_middle(self.entries);
            self.uneven_splits_left -= 1;
        }

        let Sample { median: mut pivot, trend } = Sample::of(self.entries);
        if trend == Trend::Falling {
            self.entries.reverse();
            pivot = self.entries.len() - 1 - pivot;
        }
        let looks_sorted = trend != Trend::Mixed && !self.after_uneven_split && !self.after_exchanges;
        // A repair that gives up has still moved elements. The pivot is whatever then stands at its position.
        if looks_sorted && try_repair(self.entries) {
            return;
        }

        self.entries.swap(0, pivot);
        if self.floor == Some(self.entries[0].key) {
            pending.push(self.without_smallest_keys());
        } else {
            pending.extend(self.split());
        }
    }

    /// The first entry has the smallest key. Moves its equals to the front, where they are final, and returns the rest.
    fn without_smallest_keys(self) -> Part<'a> {
        let smallest = self.entries[0].key;
        let equals = move_to_front(&mut self.entries[1..], |key| key == smallest).count;
        Part { entries: &mut self.entries[1 + equals..], ..self }
    }

    /// Splits around the first entry, into the smaller keys and all others.
    fn split(self) -> [Part<'a>; 2] {
        let (length, pivot_key) = (self.entries.len(), self.entries[0].key);
        let smaller = move_to_front(&mut self.entries[1..], |key| key < pivot_key);
        self.entries.swap(0, smaller.count);
        let (below, pivot_and_above) = self.entries.split_at_mut(smaller.count);
        let above = &mut pivot_and_above[1..];

        // In this comparison the pivot counts towards the upper part.
        let upper_is_larger = below.len() <= above.len();
        let smaller_length = if upper_is_larger { below.len() } else { above.len() + 1 };
        let mut lower = Part::new(below, self.floor, self.uneven_splits_left);
        let mut upper = Part::new(above, Some(pivot_key), self.uneven_splits_left);
        let larger = if upper_is_larger { &mut upper } else { &mut lower };
        larger.after_uneven_split = smaller_length < length / 8;
        larger.after_exchanges = smaller.exchanged;
        [lower, upper]
    }
}

/// What three or nine entries, taken around the quartiles, say about a part.
struct Sample {
    /// The position of their median. For nine, it is the median of the medians of three neighbours each.
    median: usize,
    trend: Trend,
}

#[derive(Clone, Copy, PartialEq)]
enum Trend {
    /// No key is smaller than one before it.
    Rising,
    /// Every key is smaller than those before it. Only a sample of nine is trusted to show this.
    Falling,
    Mixed,
}

impl Sample {
    fn of(entries: &[Entry]) -> Sample {
        let quartiles = [1, 2, 3].map(|quarter| entries.len() / 4 * quarter);
        if entries.len() < MIN_LONG {
            let Sample { median, trend } = Sample::of_three(entries, quartiles);
            return Sample { median, trend: if trend == Trend::Falling { Trend::Mixed } else { trend } };
        }
        let groups = quartiles.map(|centre| Sample::of_three(entries, [centre - 1, centre, centre + 1]));
        let Sample { median, trend } = Sample::of_three(entries, groups.each_ref().map(|group| group.median));
        let all_agree = groups.iter().all(|group| group.trend == trend);
        Sample { median, trend: if all_agree { trend } else { Trend::Mixed } }
    }

    fn of_three(entries: &[Entry], mut positions: [usize; 3]) -> Sample {
        let trend = match positions.map(|position| entries[position].key) {
            [a, b, c] if a <= b && b <= c => Trend::Rising,
            [a, b, c] if a > b && b > c => Trend::Falling,
            _ => Trend::Mixed,
        };
        positions.sort_by_key(|&position| entries[position].key);
        Sample { median: positions[1], trend }
    }
}

/// The result of [`move_to_front`].
struct Moved {
    count: usize,
    /// False if they were all at the front already.
    exchanged: bool,
}

/// Gathers the entries whose key is `wanted` at the front.
///
/// The first entry that does not belong there is exchanged with the last that does, the second with the second to
/// last, and so on. All others stay where they are.
fn move_to_front(entries: &mut [Entry], wanted: impl Fn(u8) -> bool) -> Moved {
    let count = entries.iter().filter(|entry| wanted(entry.key)).count();
    let (front, back) = entries.split_at_mut(count);
    let leaving = front.iter_mut().filter(|entry| !wanted(entry.key));
    let arriving = back.iter_mut().rev().filter(|entry| wanted(entry.key));
    let mut exchanged = false;
    for (a, b) in leaving.zip(arriving) {
        std::mem::swap(a, b);
        exchanged = true;
    }
    Moved { count, exchanged }
}

/// Tries to finish a part that is nearly sorted, by moving a few entries. Returns whether it found the part sorted.
fn try_repair(entries: &mut [Entry]) -> bool {
    for _ in 0..REPAIR_ATTEMPTS {
        let Some(descent) = entries.windows(2).position(|pair| pair[0].key > pair[1].key) else {
            return true;
        };
        if entries.len() < MIN_LONG {
            break;
        }
        // The two neighbours trade places. Then each keeps going until it meets a key that it need not pass.
        entries.swap(descent, descent + 1);
        let (head, tail) = entries.split_at_mut(descent + 1);
        let (low, high) = (head[descent].key, tail[0].key);
        let destination = head[..descent].partition_point(|entry| entry.key <= low);
        head[destination..].rotate_right(1);
        let passed = tail[1..].iter().take_while(|entry| entry.key < high).count();
        tail[..=passed].rotate_left(1);
    }
    false
}

/// Exchanges the three middle entries with pseudo-random ones, so that the next pivot is likely to be better.
///
/// The numbers come from the 64-bit xorshift generator (13, 7, 17), started from the part's length.
fn scramble_middle(entries: &mut [Entry]) {
    let length = entries.len();
    let middle = length / 4 * 2;
    let mut state = length as u64;
    for position in [middle - 1, middle, middle + 1] {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        let low_bits = state % (1 << bit_length(length));
        entries.swap(position, low_bits as usize % length);
    }
}

fn heapsort(entries: &mut [Entry]) {
    for parent in (0..entries.len() / 2).rev() {
        sift_down(entries, parent);
    }
    for last in (1..entries.len()).rev() {
        entries.swap(0, last);
        sift_down(&mut entries[..last], 0);
    }
}

/// Moves an entry down a max-heap while a child has a larger key. Of two equal children it takes the left one.
fn sift_down(heap: &mut [Entry], mut position: usize) {
    loop {
        let mut largest = position;
        for child in [2 * position + 1, 2 * position + 2] {
            if heap.get(child).is_some_and(|entry| entry.key > heap[largest].key) {
                largest = child;
            }
        }
        if largest == position {
            return;
        }
        heap.swap(position, largest);
        position = largest;
    }
}

/// The number of binary digits of `number`.
fn bit_length(number: usize) -> u32 {
    usize::BITS - number.leading_zeros()
}
