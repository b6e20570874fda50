# Lets Tidewire's relays serve plain streams from Solid Cable's table, so that Ruby does no fan-out.
# It changes nothing on a connection that is not a relay's.
module TidewireRelay
  module Connection
    def tidewire?
      env.key?("HTTP_TIDEWIRE_RELAY")
    end

    def tell_tidewire(event, **fields)
      transmit({ type: "tidewire", event: event, tag: Thread.current[:tidewire_tag], **fields }) if tidewire?
    end

    def handle_open
      tell_tidewire("hello", prefix: server.config.cable[:channel_prefix].to_s) if tidewire?
      super
    ensure
      tell_tidewire("done")
    end

    private def send_welcome_message
      reason = ActionCable::INTERNAL[:disconnect_reasons][:remote]
      tell_tidewire("remote", stream: internal_channel, reason: reason) if tidewire? && connection_identifier.present?
      super
    end
  end

  module Subscriptions
    def execute_command(data)
      Thread.current[:tidewire_tag] = data["tidewire"] if data.is_a?(Hash)
      super
    ensure
      connection.try(:tell_tidewire, "done")
      Thread.current[:tidewire_tag] = nil
    end
  end

  module Channel
    # A stream stays in Rails if any of the app's code would see its messages.
    def stream_from(broadcasting, callback = nil, coder: nil, &block)
      return super if !connection.try(:tidewire?) || try(:unsubscribed?)

      stays = callback || coder || block ||
        [self, connection].any? { |sender| !sender.method(:transmit).owner.name&.start_with?("ActionCable::") }
      connection.tell_tidewire(stays ? "keep" : "start", identifier: identifier, stream: String(broadcasting))
      super if stays
    end

    def stop_stream_from(broadcasting)
      connection.try(:tell_tidewire, "stop", identifier: identifier, stream: String(broadcasting))
      super
    end

    def stop_all_streams
      connection.try(:tell_tidewire, "stop_all", identifier: identifier)
      super
    end
  end
end

ActiveSupport.on_load(:action_cable_channel) { prepend TidewireRelay::Channel }
ActiveSupport.on_load(:action_cable_connection) do
  prepend TidewireRelay::Connection
  ActionCable::Connection::Subscriptions.prepend TidewireRelay::Subscriptions
end
