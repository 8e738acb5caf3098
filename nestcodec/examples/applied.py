"""Invented models in the textbook forms of six trades: skewed, bounded, heavy-tailed and of mixed types.

Every number and boolean is monotone in a single noise variable.
"""

import numpy as np

from nestcodec.examples.simulator import Simulator, logistic, lookup

# A Mincer earnings equation whose spread grows with experience.
wages = Simulator(
    {
        "region": lambda u: u.category(city=0.6, suburb=0.3, rural=0.0),
        "aptitude": lambda u: u.normal(),
        "schooling": lambda u, region, aptitude: np.clip(
            np.rint(lookup(region, city=14, suburb=13.5, rural=12) + 1.3 * aptitude + 2 * u.normal()), 8, 20
        ).astype(np.int64),
        "experience": lambda u, schooling: (59 - schooling) * u.beta(1.6, 2.2),
        "wage": lambda u, region, aptitude, schooling, experience: np.exp(
            lookup(region, city=1.45, suburb=1.35, rural=1.2)
            + 0.08 * schooling
            + 0.1 * aptitude
            + 0.045 * experience
            - 0.0008 * experience**2
            + (0.25 + 0.006 * experience) * u.normal()
        ),
        "saving_rate": lambda u, wage: logistic(-4.8 + 0.85 * np.log(wage) + 0.6 * u.normal()),
    },
    treatments=("region", "schooling", "experience"),
)

# Motor insurance: Poisson claims, and a heavy-tailed cost that is zero without any.
insurance = Simulator(
    {
        "age": lambda u: 18 + 67 * u.beta(2, 3),
        "vehicle": lambda u, age: u.category(
            compact=0.5, saloon=0.02 * (age - 35), sports=-0.05 * (age - 25), van=-0.7
        ),
        "mileage": lambda u, age, vehicle: (
            lookup(vehicle, compact=9, saloon=14, sports=8, van=22) * np.exp(-(((age - 42) / 40) ** 2)) * u.gamma(4)
        ),
        "premium": lambda u, age, vehicle, mileage: (
            lookup(vehicle, compact=240, saloon=290, sports=480, van=330)
            * (1 + 1.5 * np.exp(-(age - 18) / 8))
            * mileage**0.25
            * np.exp(0.15 * u.normal())
        ),
        "claims": lambda u, age, mileage: u.poisson(0.09 * mileage**0.7 * (1 + 2 * np.exp(-(age - 18) / 7))),
        "cost": lambda u, vehicle, claims: (
            claims * lookup(vehicle, compact=900, saloon=1300, sports=2400, van=1500) * np.exp(0.9 * u.normal())
        ),
        "renewed": lambda u, premium, claims: u.bernoulli(logistic(9 - 1.2 * np.log(premium) - 0.4 * claims)),
    },
    treatments=("age", "vehicle", "mileage"),
)

# Dosing by weight and kidney function, a steady-state concentration, and a saturating (Emax) response.
dosing = Simulator(
    {
        "weight": lambda u: 75 * np.exp(0.2 * u.normal()),
        "impaired": lambda u: u.bernoulli(0.2),
        "clearance": lambda u, weight, impaired: (5 - 2.2 * impaired) * (weight / 75) ** 0.75 * u.gamma(12),
        "dose": lambda u, weight, impaired: (
            50 + 350 * logistic(0.02 * (weight - 80) - 0.7 * impaired + 0.8 * u.normal())
        ),
        "concentration": lambda u, dose, clearance: dose / (12 * clearance) * np.exp(0.2 * u.normal()),
        "relief": lambda u, concentration: 100 * logistic(1.6 * np.log(concentration / 3.5) + 0.5 * u.normal()),
        "side_effect": lambda u, concentration: u.bernoulli(logistic(-4 + 1.7 * np.log(concentration))),
    },
    treatments=("impaired", "clearance", "dose"),
)

# Daily returns with Student tails, scaled by volatility.
markets = Simulator(
    {
        "rate_change": lambda u: 5 * u.student(4),
        "volatility": lambda u, rate_change: np.exp(-0.2 + 0.25 * np.arcsinh(rate_change / 5) + 0.35 * u.normal()),
        "index_return": lambda u, rate_change, volatility: -0.06 * rate_change + 0.8 * volatility * u.student(5),
        "stock_return": lambda u, volatility, index_return: (
            index_return * np.where(index_return < 0, 1.4, 1.0) + 0.7 * np.sqrt(volatility) * u.student(3.5)
        ),
        "volume": lambda u, volatility, stock_return: (
            2 * np.sqrt(volatility) * (1 + 0.3 * np.abs(stock_return)) * u.gamma(8)
        ),
    },
    treatments=("rate_change", "volatility", "index_return"),
)

# A Mitscherlich yield curve, limited by water, with a left-skewed harvest.
crops = Simulator(
    {
        "soil": lambda u: u.category(clay=0.0, loam=0.5, sand=-0.2),
        "rain": lambda u: 420 * u.gamma(6),
        "moisture": lambda u, soil, rain: logistic(
            lookup(soil, clay=0.3, loam=0.0, sand=-0.9) + 1.3 * np.log(rain / 420) + 0.35 * u.normal()
        ),
        "fertiliser": lambda u, soil: lookup(soil, clay=200, loam=180, sand=240) * u.beta(2.5, 2),
        "harvest": lambda u, moisture, fertiliser: (
            14 * (1 - np.exp(-0.012 * (fertiliser + 30))) * np.minimum(moisture / 0.55, 1) * u.beta(9, 2)
        ),
        "runoff": lambda u, soil, rain, fertiliser: (
            lookup(soil, clay=0.08, loam=0.1, sand=0.18) * fertiliser * rain / 420 * np.exp(0.4 * u.normal())
        ),
        "weeds": lambda u, moisture, fertiliser: u.poisson(np.exp(0.2 + 2 * moisture + 0.004 * fertiliser)),
    },
    treatments=("soil", "rain", "fertiliser"),
)

# A day in a small shop: advertising with diminishing returns, and demand that answers to price.
shop = Simulator(
    {
        "weekend": lambda u: u.bernoulli(2 / 7),
        "temperature": lambda u: 14 + 7 * u.normal(),
        "discount": lambda u, weekend: 0.5 * logistic(-1.2 + 0.6 * weekend + 0.8 * u.normal()),
        "advertising": lambda u, discount: 40 * np.exp(3 * discount + 0.7 * u.normal()),
        "footfall": lambda u, weekend, temperature, advertising: (
            (90 + 50 * weekend) * advertising**0.2 * np.exp(-(((temperature - 19) / 25) ** 2)) * u.gamma(30)
        ),
        "orders": lambda u, discount, footfall: u.poisson(0.05 * footfall * (1 - discount) ** -2),
        "basket": lambda u, weekend, discount: (30 + 6 * weekend) * (1 - discount) * (1 + 0.4 * u.gamma(1.5)),
        "revenue": lambda u, orders, basket: orders * basket * u.beta(30, 2),
    },
    treatments=("weekend", "discount", "advertising"),
)
