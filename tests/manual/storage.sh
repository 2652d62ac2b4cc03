study
