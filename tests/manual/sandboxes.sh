study
PATH=$PATH:$CHECKOUT/target/peers/conda/bin
