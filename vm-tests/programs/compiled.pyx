def relay(function):
    function()
    return None
