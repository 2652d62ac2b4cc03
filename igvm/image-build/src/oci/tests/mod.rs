mod fixtures;
mod layers;
mod limits;
mod sources;
