"""Missing values of discrete models: imputed, summed out of scores, or drawn during a fit."""
