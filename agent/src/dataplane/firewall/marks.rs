//! The packet mark and the conntrack mark, as far as the rules that set them are understood.

/// A mark of which some bits are known. The others are 0 in `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bits {
    pub value: u32,
    pub known: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marks {
    pub packet: Bits,
    pub connection: Bits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkKind {
    Packet,
    Connection,
}

/// The value that a rule gives to a mark: the bits that it takes from each of the two marks and a constant, joined by
/// exclusive or.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MarkValue {
    pub from_packet: u32,
    pub from_connection: u32,
    pub constant: u32,
}

impl Bits {
    pub fn exactly(value: u32) -> Self {
        Bits { value, known: u32::MAX }
    }

    /// `None` if one of the bits under `mask` is not known.
    pub fn masked(self, mask: u32) -> Option<u32> {
        (self.known & mask == mask).then_some(self.value & mask)
    }

    /// These bits, with those under `mask` taken from `other`.
    pub fn with(self, mask: u32, other: Bits) -> Self {
        Bits { value: self.value & !mask | other.value & mask, known: self.known & !mask | other.known & mask }
    }
}

impl Marks {
    pub fn get(self, kind: MarkKind) -> Bits {
        if kind == MarkKind::Packet { self.packet } else { self.connection }
    }

    /// Applies a rule. A `value` of `None` is one that is not understood. Unless the rule `surely` applies, only the
    /// bits that it would not change stay known.
    pub fn set(&mut self, kind: MarkKind, value: Option<MarkValue>, surely: bool) {
        let (value, mut known) = value.map_or((0, 0), |MarkValue { from_packet, from_connection, constant }| {
            let value = self.packet.value & from_packet ^ self.connection.value & from_connection ^ constant;
            (value, (self.packet.known | !from_packet) & (self.connection.known | !from_connection))
        });
        let mark = if kind == MarkKind::Packet { &mut self.packet } else { &mut self.connection };
        if !surely {
            known &= mark.known & !(mark.value ^ value);
        }
        *mark = Bits { value: value & known, known };
    }
}

impl MarkValue {
    /// The bits of one mark that lie under `mask`.
    pub fn of(kind: MarkKind, mask: u32) -> Self {
        match kind {
            MarkKind::Packet => MarkValue { from_packet: mask, ..MarkValue::default() },
            MarkKind::Connection => MarkValue { from_connection: mask, ..MarkValue::default() },
        }
    }

    pub fn and_xor(self, and: u32, xor: u32) -> Self {
        MarkValue {
            from_packet: self.from_packet & and,
            from_connection: self.from_connection & and,
            constant: self.constant & and ^ xor,
        }
    }
}
