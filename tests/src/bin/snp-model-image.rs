//! `snp-model-image IMAGE OUT` writes the image that the VMM launches on `hostd/snp-model`, the
//! software model of an SEV-SNP host.

use sealroom_image::Image;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let [_, image, out] = &arguments[..] else {
        return Err("usage: snp-model-image IMAGE OUT".into());
    };
    Image::open(image.as_ref())?.derive(out.as_ref(), sealroom_tests::snp::for_the_model)?;
    Ok(())
}
