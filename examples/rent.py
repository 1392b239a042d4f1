"""A recipe for a plain CSV file: a flat's monthly rent."""

import pyarrow.compute as pc

from molbeam.recipes import Input, TableRecipe


class Rent(TableRecipe):
    name = "rent"
    default_label = "rent"
    inputs = (
        Input("area"),
        Input("rooms", "int64"),
        Input("year_built", "int64"),
        Input("district", "string"),
    )
    # Flats in one building are alike, so a building is wholly in training or wholly held out.
    split_by = ("building",)

    def filters(self, columns):
        return {"area is not above 0": pc.greater(columns["area"], 0)}

    def preprocessing_fn(self, inputs):
        # Imported here, so that reading files does not wait for TensorFlow.
        import tensorflow as tf
        import tensorflow_transform as tft

        rooms = tf.cast(inputs["rooms"], tf.float32)
        return {
            "area": tft.scale_to_z_score(inputs["area"]),
            "area_per_room": tft.scale_to_z_score(inputs["area"] / tf.maximum(rooms, 1.0)),
            "year_built": tft.scale_to_z_score(inputs["year_built"]),
            # An integer feature is a category, which the default network embeds.
            "district": tft.compute_and_apply_vocabulary(inputs["district"]),
        }
