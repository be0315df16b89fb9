//! The calls into libnftnl and libmnl that their Rust wrappers do not offer, behind a safe interface.

use std::ffi::{CStr, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nftnl::nftnl_sys::{self as sys, libc::nlmsghdr};

/// A libmnl socket that can move between threads.
pub struct MnlSocket(pub mnl::Socket);

// SAFETY: a libmnl socket is a descriptor and an address on the heap, with no state that is tied to a thread.
unsafe impl Send for MnlSocket {}

impl AsFd for MnlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open until the socket is dropped, which the borrow prevents.
        unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) }
    }
}

impl MnlSocket {
    pub fn open(bus: mnl::Bus, groups: u32) -> io::Result<Self> {
        let socket = mnl::Socket::open(bus)?;
        socket.bind(groups, 0)?;
        let on: nix::libc::c_int = 1;
        // Without this, each error carries a copy of the message that caused it.
        // SAFETY: the socket is open, and the option is an int that outlives the call.
        unsafe {
            let (value, size) = ((&raw const on).cast_mut().cast(), size_of_val(&on) as _);
            mnl::mnl_sys::mnl_socket_setsockopt(socket.as_raw_socket(), nix::libc::NETLINK_CAP_ACK, value, size);
        }
        Ok(MnlSocket(socket))
    }
}

/// The value of an attribute, in the form that libnftnl's setters take.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    U8(u8),
    U32(u32),
    U64(u64),
    Bytes(Vec<u8>),
    Name(&'a CStr),
}

/// libnftnl's attribute numbers, with their values.
pub type Attributes<'a> = Vec<(u32, Value<'a>)>;

/// One step of a rule, by the kernel's name for it.
#[derive(Clone, Debug)]
pub struct Expression<'a>(pub &'static CStr, pub Attributes<'a>);

/// What a message is about.
pub enum Object<'a> {
    Table(Attributes<'a>),
    Chain(Attributes<'a>),
    Rule(Attributes<'a>, Vec<Expression<'a>>),
    /// The expression is given to each element.
    Set(Attributes<'a>, Option<Expression<'a>>),
    Elements(Attributes<'a>, Vec<Attributes<'a>>),
    Stateful(Attributes<'a>),
}

/// An attribute's length has 16 bits, and nested ones share it.
const MAX_PAYLOAD: usize = u16::MAX as usize;
/// libnftnl copies data into registers of this size.
const MAX_DATA: usize = 64;
/// More than the headers that libnftnl puts around one value, nests included.
const OVERHEAD: usize = 32;

/// Appends one nftables message to `out`.
///
/// # Panics
///
/// If the object would not fit a message: libnftnl writes without a bound, so that is checked first.
pub fn write_message(out: &mut Vec<u8>, family: u8, kind: u16, flags: u16, sequence: u32, object: &Object<'_>) {
    let bound = object.size_bound();
    assert!(bound <= MAX_PAYLOAD, "a netlink message of up to {bound} bytes");
    let mut buffer = vec![0u64; (bound + 256) / 8];
    // SAFETY: the buffer is aligned, zeroed, and larger than anything that the object can become. Each libnftnl
    // object is checked to be allocated, copies the values that it is given, owns the expressions and elements that
    // are added to it, and is freed once.
    let length = unsafe {
        let header = sys::nftnl_nlmsg_build_hdr(buffer.as_mut_ptr().cast(), kind, family.into(), flags, sequence);
        build(header, object);
        (*header).nlmsg_len as usize
    };
    out.extend(buffer.iter().flat_map(|word| word.to_ne_bytes()).take(length));
}

/// # Safety
///
/// `header` starts a message with room for `object` after it.
unsafe fn build(header: *mut nlmsghdr, object: &Object<'_>) {
    macro_rules! new {
        ($allocate:expr, $set:path, $attributes:expr) => {{
            let object = $allocate;
            assert!(!object.is_null(), "libnftnl is out of memory, or does not know an expression");
            for (number, value) in $attributes {
                let (data, size) = value.as_raw();
                $set(object, *number as u16, data, size as u32);
            }
            object
        }};
    }
    // SAFETY: see the caller.
    unsafe {
        let expression = |Expression(name, attributes): &Expression<'_>| {
            new!(sys::nftnl_expr_alloc(name.as_ptr()), sys::nftnl_expr_set, attributes)
        };
        match object {
            Object::Table(attributes) => {
                let table = new!(sys::nftnl_table_alloc(), sys::nftnl_table_set_data, attributes);
                sys::nftnl_table_nlmsg_build_payload(header, table);
                sys::nftnl_table_free(table);
            }
            Object::Chain(attributes) => {
                let chain = new!(sys::nftnl_chain_alloc(), sys::nftnl_chain_set_data, attributes);
                sys::nftnl_chain_nlmsg_build_payload(header, chain);
                sys::nftnl_chain_free(chain);
            }
            Object::Rule(attributes, steps) => {
                let rule = new!(sys::nftnl_rule_alloc(), sys::nftnl_rule_set_data, attributes);
                steps.iter().for_each(|step| sys::nftnl_rule_add_expr(rule, expression(step)));
                sys::nftnl_rule_nlmsg_build_payload(header, rule);
                sys::nftnl_rule_free(rule);
            }
            Object::Set(attributes, each) => {
                let set = new!(sys::nftnl_set_alloc(), sys::nftnl_set_set_data, attributes);
                each.iter().for_each(|each| sys::nftnl_set_add_expr(set, expression(each)));
                sys::nftnl_set_nlmsg_build_payload(header, set);
                sys::nftnl_set_free(set);
            }
            Object::Elements(attributes, elements) => {
                let set = new!(sys::nftnl_set_alloc(), sys::nftnl_set_set_data, attributes);
                for element in elements {
                    sys::nftnl_set_elem_add(set, new!(sys::nftnl_set_elem_alloc(), sys::nftnl_set_elem_set, element));
                }
                sys::nftnl_set_elems_nlmsg_build_payload(header, set);
                sys::nftnl_set_free(set);
            }
            Object::Stateful(attributes) => {
                let stateful = new!(sys::nftnl_obj_alloc(), sys::nftnl_obj_set_data, attributes);
                sys::nftnl_obj_nlmsg_build_payload(header, stateful);
                sys::nftnl_obj_free(stateful);
            }
        }
    }
}

impl Object<'_> {
    fn size_bound(&self) -> usize {
        let size = |attributes: &Attributes<'_>| {
            OVERHEAD + attributes.iter().map(|(_, value)| OVERHEAD + value.as_raw().1).sum::<usize>()
        };
        let step = |Expression(name, attributes): &Expression<'_>| name.count_bytes() + size(attributes);
        match self {
            Object::Table(own) | Object::Chain(own) | Object::Stateful(own) => size(own),
            Object::Rule(own, steps) => size(own) + steps.iter().map(step).sum::<usize>(),
            Object::Set(own, each) => size(own) + each.iter().map(step).sum::<usize>(),
            Object::Elements(own, elements) => size(own) + elements.iter().map(size).sum::<usize>(),
        }
    }
}

impl Value<'_> {
    fn as_raw(&self) -> (*const c_void, usize) {
        match self {
            Value::U8(number) => (std::ptr::from_ref(number).cast(), 1),
            Value::U32(number) => (std::ptr::from_ref(number).cast(), 4),
            Value::U64(number) => (std::ptr::from_ref(number).cast(), 8),
            Value::Bytes(bytes) => {
                assert!(bytes.len() <= MAX_DATA, "more data than a register holds");
                (bytes.as_ptr().cast(), bytes.len())
            }
            Value::Name(name) => (name.as_ptr().cast(), name.count_bytes() + 1),
        }
    }
}

/// `getsockopt` for an option that reads its request from the buffer, and answers in place.
pub fn get_socket_option(socket: BorrowedFd<'_>, level: i32, option: i32, buffer: &mut [u8]) -> io::Result<()> {
    let mut length = buffer.len().try_into().map_err(io::Error::other)?;
    // SAFETY: the descriptor is open, and the kernel touches at most `length` bytes of the buffer.
    let status =
        unsafe { nix::libc::getsockopt(socket.as_raw_fd(), level, option, buffer.as_mut_ptr().cast(), &mut length) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}
