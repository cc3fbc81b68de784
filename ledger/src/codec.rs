//! The stored encoding: CBOR with numbered fields.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io};

use minicbor::encode::{Error, Write};
use minicbor::{Decode, Decoder, Encode, Encoder};

pub use minicbor::decode::Error as DecodeError;

pub fn encode<T: Encode<()>>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    encode_into(value, &mut bytes);
    bytes
}

pub(crate) fn encode_into<T: Encode<()>>(value: &T, bytes: &mut Vec<u8>) {
    minicbor::encode(value, Appender(bytes)).expect("writing to memory cannot fail");
}

/// Spares an allocation, where the bytes are only looked at. `look` must not come back here.
pub(crate) fn with_encoded<R>(value: &impl Encode<()>, look: impl FnOnce(&[u8]) -> R) -> R {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    BUFFER.with_borrow_mut(|buffer| {
        buffer.clear();
        encode_into(value, buffer);
        look(buffer)
    })
}

/// minicbor's own writer for a `Vec` cannot be inlined, and most writes are of one byte.
struct Appender<'a>(&'a mut Vec<u8>);

impl minicbor::encode::Write for Appender<'_> {
    type Error = std::convert::Infallible;

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Self::Error> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }
}

pub fn decode<T: for<'b> Decode<'b, ()>>(bytes: &[u8]) -> Result<T, DecodeError> {
    minicbor::decode(bytes)
}

/// Writes bytes after their length.
pub fn write_frame(out: &mut impl io::Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
    out.write_all(bytes)
}

/// Returns false at the end of the input.
pub fn read_frame(input: &mut impl io::BufRead, bytes: &mut Vec<u8>) -> io::Result<bool> {
    if input.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length).into();
    bytes.clear();
    let read = io::Read::read_to_end(&mut io::Read::take(input, length), bytes)?;
    if read as u64 == length { Ok(true) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// A value that many records hold in memory, and that each stores in full.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T: Clone> Shared<T> {
    /// Copies the value first if anyone else holds it.
    pub fn make_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<C, T: Encode<C>> Encode<C> for Shared<T> {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> Result<(), Error<W::Error>> {
        self.0.encode(encoder, context)
    }
}

impl<'b, C, T: Decode<'b, C>> Decode<'b, C> for Shared<T> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, DecodeError> {
        T::decode(decoder, context).map(Self::new)
    }
}

/// A value that is kept encoded, in one allocation, because it is seldom read and there may be a million of them.
#[derive(Clone, PartialEq, Eq)]
pub struct Packed<T>(Box<[u8]>, PhantomData<T>);

impl<T: Encode<()> + for<'b> Decode<'b, ()>> Packed<T> {
    pub fn new(value: &T) -> Self {
        Self(with_encoded(value, |bytes| bytes.into()), PhantomData)
    }

    pub fn unpack(&self) -> T {
        decode(&self.0).expect("the bytes were encoded from such a value")
    }
}

impl<T: Default + Encode<()> + for<'b> Decode<'b, ()>> Default for Packed<T> {
    fn default() -> Self {
        Self::new(&T::default())
    }
}

impl<T: fmt::Debug + Encode<()> + for<'b> Decode<'b, ()>> fmt::Debug for Packed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unpack().fmt(f)
    }
}

/// It is stored as the value itself would be.
impl<C, T> Encode<C> for Packed<T> {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> Result<(), Error<W::Error>> {
        encoder.writer_mut().write_all(&self.0).map_err(Error::write)
    }
}

impl<'b, C, T: Decode<'b, C>> Decode<'b, C> for Packed<T> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, DecodeError> {
        let start = decoder.position();
        T::decode(decoder, context)?;
        Ok(Self(decoder.input()[start..decoder.position()].into(), PhantomData))
    }
}
