"""The taxi recipe without one group of features."""

from molbeam.recipes.taxi import Taxi, TaxiSettings
from molbeam.settings import setting


class AblationSettings(TaxiSettings):
    without: str = setting("", "The feature groups to leave out, joined by +.", "model")


class AblatedTaxi(Taxi):
    name = "ablated-taxi"
    settings_class = AblationSettings

    def network(self):
        from molbeam.recipes.taxi.model import WideAndDeep

        return WideAndDeep(self.settings.hidden_units, self.settings.buckets, self.settings.without.split("+"))
