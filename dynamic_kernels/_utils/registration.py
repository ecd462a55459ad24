"""The name under which saved files know our classes, wherever those move."""

import keras

register = keras.saving.register_keras_serializable(package="dynamic_kernels")
