//! A short text behind a length of 16 bits, such as the `HOST:PORT` that starts an egress stream.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{bounded, invalid};

const MAX_BYTES: u16 = 512;

/// Sends a text.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), text: &str) -> io::Result<()> {
    let length = bounded("a text", text.len(), MAX_BYTES)?;
    stream.write_all(&[&length.to_be_bytes(), text.as_bytes()].concat()).await?;
    stream.flush().await
}

/// Reads a text, which must be printable ASCII.
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut bytes = vec![0; bounded("a text", stream.read_u16().await?.into(), MAX_BYTES)?.into()];
    stream.read_exact(&mut bytes).await?;
    String::from_utf8(bytes)
        .ok()
        .filter(|text| text.bytes().all(|byte| matches!(byte, b' '..=b'~')))
        .ok_or_else(|| invalid("expected printable ASCII".to_owned()))
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn only_short_printable_text_is_read() {
        for (text, is_read) in
            [("a".repeat(512), true), ("a".repeat(513), false), ("a\n".to_owned(), false)]
        {
            let framed =
                [&u16::try_from(text.len()).unwrap().to_be_bytes(), text.as_bytes()].concat();
            assert_eq!(super::read(&mut &framed[..]).await.ok(), is_read.then_some(text));
        }
    }
}
